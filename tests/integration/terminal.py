"""A real pseudo-terminal, and a user who types at it."""

import codecs
import os
import re
import select
import signal
import termios
from contextlib import suppress

from tests.integration.process import session
from tests.lab import require, wait_until

CTRL_C, CTRL_D, CTRL_Z, CTRL_BACKSLASH = "\x03", "\x04", "\x1a", "\x1c"
PATIENCE = 60


class Terminal:
    """Starts `command` as a terminal emulator would: in a new session, in the foreground."""

    def __init__(self, runner, command, **options):
        self._master, slave = os.openpty()
        os.fchown(slave, runner.uid, -1)
        self.transcript = ""
        self._matched = 0
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self.process = runner.popen(
            [require("setsid"), "--ctty", *command],
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
            start_new_session=False,
            **options,
        )
        os.close(slave)

    def press(self, keys):
        os.write(self._master, keys.encode())

    def enter(self, line):
        self.press(f"{line}\n")

    def expect(self, pattern):
        """Wait for output, later than the last match, that matches. Typed text is echoed too."""

        def search():
            self._read()
            return re.compile(pattern).search(self.transcript, self._matched)

        try:
            match = wait_until(search, pattern, PATIENCE)
        except TimeoutError:
            raise AssertionError(f"no {pattern!r} in:\n{self.transcript}") from None
        self._matched = match.end()
        return match

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def processes(self, name):
        return [each for each in session.members(self.process.pid) if each.name == name]

    def wait_until_stopped(self, name):
        def stopped():
            return next((each for each in self.processes(name) if each.state == "T"), None)

        return wait_until(stopped, f"{name} to stop", PATIENCE)

    def hang_up(self):
        with open(os.devnull) as null:
            os.dup2(null.fileno(), self._master, inheritable=False)

    def close(self):
        for process in session.members(self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        os.close(self._master)

    def _read(self):
        with suppress(OSError):  # every process has closed the terminal
            while select.select([self._master], [], [], 0)[0]:
                self.transcript += self._decode(os.read(self._master, 4096)).replace("\r", "")


class Shell(Terminal):
    """An interactive bash, waiting at its prompt."""

    PROMPT = "outside> "

    def __init__(self, runner):
        bash = [require("bash"), "--norc", "--noediting", "-i", "-b"]  # -b: report jobs at once
        super().__init__(runner, bash, env={"PS1": self.PROMPT, "TERM": "dumb"})
        self.expect(self.PROMPT)

    def status(self):
        """Wait for the prompt, and ask how the last command ended."""
        self.expect(self.PROMPT)
        self.enter("echo status=$?")
        return int(self.expect(rf"status=(\d+)\n(?s:.*?){self.PROMPT}")[1])
