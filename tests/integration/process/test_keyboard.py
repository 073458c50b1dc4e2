"""Ctrl-C and Ctrl-\\ at a real terminal."""

import signal

import pytest

from tests.integration.terminal import CTRL_BACKSLASH, CTRL_C, CTRL_D

SLEEPER = "netjail run -- python3 -c 'import time; print(6 * 7, flush=True); time.sleep(600)'"


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("netjail run -- ./parrot", CTRL_C),
        ("netjail run -- ./parrot", CTRL_BACKSLASH),
        ("netjail run -- ./parrot | (trap '' INT; cat)", CTRL_C),
        ("(trap '' INT; cat) | netjail run -- ./parrot", CTRL_C),
    ],
    ids=["alone", "quit", "first in a pipeline", "last in a pipeline"],
)
def test_each_key_press_arrives_once(shell, line, key):
    shell.enter(line)
    shell.expect("ready")
    for count in range(3):
        shell.enter("hello")
        assert int(shell.expect(r"after (\d+) signals")[1]) == count
        shell.press(key)
        shell.expect("signalled")
    shell.press(CTRL_D)
    shell.expect(shell.PROMPT)
    assert shell.transcript.count("signalled") == 3


@pytest.mark.parametrize(
    "line",
    [
        SLEEPER,
        f"{SLEEPER} | cat",
        f"sleep 600 | {SLEEPER}",
        f"for turn in 1 2; do {SLEEPER}; done",
        "bash loop",
        "dash loop",
    ],
    ids=["alone", "first in a pipeline", "last in a pipeline", "typed loop", "bash", "dash"],
)
def test_ctrl_c_ends_the_whole_job(shell, direct, line):
    direct.write("loop", f"for turn in 1 2; do {SLEEPER}; done")
    shell.enter(line)
    shell.expect("42\n")
    shell.press(CTRL_C)
    assert shell.status() == 128 + signal.SIGINT


def test_the_command_cannot_interrupt_the_calling_script(shell, direct):
    direct.write("script", "netjail run -- sh -c 'kill -INT 0'; exit 7")
    shell.enter("dash script")
    assert shell.status() == 7
