import pytest

from tests.integration.terminal import Shell

# Answers each line, and counts the signals that it has had by then.
PARROT = """\
#!/usr/bin/env python3
import os, signal, sys

def tell(text):
    os.write(2, f"{text}\\n".encode())

heard = []
for number in signal.SIGINT, signal.SIGQUIT:
    signal.signal(number, lambda number, _: (heard.append(number), tell("signalled")))
signal.signal(signal.SIGWINCH, lambda *_: tell("size %d %d" % tuple(os.get_terminal_size(2))))
signal.signal(signal.SIGCONT, lambda *_: tell("continued"))
tell("ready")
for line in sys.stdin:
    if line == "suspend\\n":
        os.kill(0, signal.SIGTSTP)  # as an editor does, which reads Ctrl-Z as a plain key
    tell(f"read {line.strip()} after {len(heard)} signals")
"""


@pytest.fixture
def shell(direct):
    direct.write("parrot", PARROT, 0o755)
    shell = Shell(direct)
    yield shell
    shell.close()
