from threading import Event

from netjail.audit import console


def test_messages_that_nobody_reads_do_not_pile_up(monkeypatch):
    is_read, said = Event(), []

    def say_when_read(message):
        is_read.wait()
        said.append(message)

    monkeypatch.setattr(console, "say", say_when_read)
    speaker = console.Console()
    for number in range(3000):
        speaker.say(str(number))
    is_read.set()
    speaker.close()
    assert said[0] == "0"
    assert 1000 <= len(said) <= 1001  # one may have left the queue already
