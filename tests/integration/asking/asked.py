"""A started jail in ask mode, and the user who answers it."""

from tests.lab import read_log, wait_until

PATIENT = "mode: ask\nlimits: {ask_seconds: 280}\n"


class Asked:
    def __init__(self, jail, policy=PATIENT, **options):
        self.jail = jail
        self.started = jail.start(policy=policy, **options)
        self.id, self.popen, self.run = self.started.id, self.started.popen, self.started.run

    def events(self, kind):
        return [event for event in read_log(self.started.log) if event.event == kind]

    def question(self, number=1):
        wait_until(lambda: len(self.events("question")) >= number, f"question {number}", 60)
        return self.events("question")[number - 1]

    def answer(self, command, *words):
        done = self.jail.netjail(command, self.id, *words)
        assert done.returncode == 0, done.stderr


def outcome(process):
    output, _ = process.communicate(timeout=200)
    return process.returncode, output
