"""Sharing a real terminal with the caller."""

import pytest

from tests.integration.terminal import CTRL_C, CTRL_D, CTRL_Z
from tests.lab import require, wait_until

REFUSAL = r"netjail: .*evil\.example"


@pytest.mark.parametrize("rest", ["", "< /dev/tty | cat", "> /dev/null"])
def test_the_command_sees_the_window_change(shell, rest):
    shell.enter(f"netjail run -- ./parrot {rest}")
    shell.expect("ready")
    shell.resize(rows=33, columns=111)
    assert shell.expect(r"size (\d+) (\d+)\n").groups() == ("111", "33")


@pytest.mark.parametrize("inner", ["bash --norc -i", "dash -i"])
def test_an_interactive_shell_has_job_control_and_gives_the_terminal_back(shell, direct, inner):
    require(inner.split()[0])
    # A script, unlike an interactive shell, does not take the terminal back by itself.
    direct.write("script", f"netjail run -- env PS1='inside> ' {inner}; exec ./parrot")
    shell.enter("sh script")
    shell.expect("inside> ")
    shell.enter("sh -c 'echo $((6 * 7)); exec sleep 600'")
    shell.expect("42\n")
    wait_until(lambda: shell.processes("sleep"), "the inner job")
    shell.press(CTRL_Z)
    shell.expect("(?s)Stopped.*inside> ")
    shell.enter("fg")
    wait_until(lambda: shell.processes("sleep")[0].state != "T", "the inner job to go on")
    shell.press(CTRL_C)
    shell.expect("inside> ")
    shell.enter("exit")
    shell.expect("ready")
    shell.enter("hello")
    shell.expect("read hello after 0 signals")
    shell.press(CTRL_D)
    assert shell.status() == 0
    assert "job control" not in shell.transcript


def test_a_pager_and_the_command_take_turns_at_the_terminal(shell, direct):
    direct.write("asker", "read a; echo $a; read b < gate; read b; echo $b")
    direct.write("pager", "read a; read key < /dev/tty; echo got $a $key; echo > gate; cat")
    shell.enter("mkfifo gate; netjail run -- sh asker | sh pager")
    wait_until(lambda: len(shell.processes("sh")) == 2, "the pipeline")
    shell.press("one\ntwo\n")
    shell.expect("got one two")
    shell.enter("three")
    shell.expect("three\nthree\n")
    assert shell.status() == 0


def test_two_jails_share_a_pipeline(shell):
    shell.enter("netjail run -- head -1 | netjail run -- sh -c 'rev; head -1 /dev/tty | rev'")
    wait_until(lambda: shell.processes("head"), "the pipeline")
    for word in "first", "second":
        shell.enter(word)
        shell.expect(word[::-1])
    assert shell.status() == 0


def test_a_refusal_is_announced_at_once_even_with_tostop(shell):
    shell.enter("stty tostop; netjail run -- sh -c 'getent hosts evil.example; read line'")
    shell.expect(REFUSAL)
    shell.enter("")
    assert shell.status() == 0


def test_messages_wait_while_the_terminal_is_raw(shell):
    full_screen = "stty raw; getent hosts evil.example; echo $((6 * 7)); head -c1; stty -raw"
    shell.enter(f"netjail run -- sh -c '{full_screen}'")
    shell.expect("42\n")
    shell.press("q")
    shell.expect(REFUSAL)  # only what follows the 42 is searched
    assert shell.status() == 0


def test_messages_to_a_file_do_not_wait_for_a_raw_terminal(shell, direct):
    """As when a full-screen agent starts an MCP server."""
    errors = direct.write("errors", "")
    shell.enter("stty raw; netjail run -- sh -c 'getent hosts evil.example; sleep 600' 2> errors")
    assert "evil.example" in wait_until(errors.read_text, "the message", 60)


def test_closing_the_terminal_ends_the_jail(shell):
    shell.enter("netjail run -- sh -c 'echo $((6 * 7)); sleep 600'")
    shell.expect("42\n")
    shell.hang_up()
    assert wait_until(lambda: not shell.processes("netjail"), "the jail to end")
