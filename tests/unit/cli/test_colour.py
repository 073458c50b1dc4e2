import os
import pty
import subprocess

import pytest

from tests.lab import NETJAIL


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_unless_no_color(no_color, is_coloured):
    master, slave = pty.openpty()
    subprocess.run(
        [NETJAIL, "check", "a.example"], stdout=slave, env=os.environ | {"NO_COLOR": no_color}
    )
    assert (b"\x1b[" in os.read(master, 4096)) == is_coloured
    os.close(master)
    os.close(slave)


def test_no_colour_in_a_pipe(netjail):
    assert netjail("check", "a.example").stdout.startswith("block ")
