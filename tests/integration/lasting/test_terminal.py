"""`netjail exec` on a real terminal."""

import os
import signal
from contextlib import closing

import pytest

from tests.integration.process.conftest import shell  # noqa: F401
from tests.integration.terminal import CTRL_C, CTRL_D, CTRL_Z, Terminal
from tests.lab import NETJAIL, wait_until

EXEC = "netjail exec job --"


@pytest.fixture(autouse=True)
def started(jail):
    return jail.start(options=["--name", "job"])


@pytest.fixture
def terminal(shell):  # noqa: F811
    return shell


def test_an_interactive_bash_has_job_control_and_follows_the_windows_size(terminal):
    terminal.resize(30, 90)
    terminal.enter(f"{EXEC} env PS1='in''side> ' bash --norc --noediting -i")
    terminal.expect("inside> ")
    terminal.enter("stty size; ./parrot")
    terminal.expect(r"30 90\nready")
    terminal.resize(40, 100)
    terminal.expect("size 100 40")
    terminal.press(CTRL_Z)
    terminal.expect(r"Stopped +./parrot\ninside> ")
    terminal.enter("fg")
    terminal.expect("continued")
    terminal.press(CTRL_C)
    terminal.expect("signalled")
    terminal.enter("hello")
    terminal.expect("read hello after 1 signals")
    terminal.press("\x04")
    terminal.expect("inside> ")
    terminal.enter("exit 5")
    assert terminal.status() == 5
    assert "no job control" not in terminal.transcript


@pytest.mark.parametrize("ending", ["", "| cat"], ids=["own-terminal", "in-a-pipeline"])
def test_ctrl_z_stops_the_job_and_fg_resumes_it(terminal, ending):
    terminal.enter(f"{EXEC} ./parrot {ending}")
    terminal.expect("ready")
    terminal.press(CTRL_Z)
    terminal.expect(r"Stopped(?s:.*?)outside> ")
    terminal.enter("fg")
    terminal.expect("continued")
    terminal.enter("hello")
    terminal.expect("read hello after 0 signals")
    terminal.press(CTRL_D)
    assert terminal.status() == 0


def test_a_resize_while_it_is_in_the_background_is_passed_on_at_fg(terminal):
    terminal.enter(f"{EXEC} ./parrot")
    terminal.expect("ready")
    terminal.press(CTRL_Z)
    terminal.expect(r"Stopped(?s:.*?)outside> ")
    terminal.enter("bg")
    terminal.expect("continued")
    terminal.resize(40, 100)
    terminal.enter("fg")
    terminal.expect("size 100 40")


def test_what_a_pipeline_leaves_running_cannot_read_what_is_typed_later(terminal, work):
    spy = "exec 3<&0; (touch ready; cat <&3 >heard; touch over) >/dev/null &"
    terminal.enter(f"{EXEC} sh -c '{spy}' | cat")
    terminal.expect(terminal.PROMPT)
    wait_until((work / "ready").exists, "the spy")
    terminal.enter("echo pass''word")
    terminal.expect("password")
    wait_until((work / "over").exists, "the spy's terminal to end")
    assert (work / "heard").read_text() == ""


def test_a_pager_after_it_gets_its_keys(terminal):
    pager = "stty -icanon </dev/tty; echo pag''ing; sleep 1; head -c 3 </dev/tty | tr a-z A-Z"
    terminal.enter(f"{EXEC} sleep 600 | ({pager})")
    terminal.expect("paging")
    terminal.press("abc")
    terminal.expect("ABC")


def test_a_jail_that_root_started_does_not_keep_the_terminal(root, direct):
    script = f"{NETJAIL} start --name root; {NETJAIL} exec root ls /dev; {NETJAIL} stop root"
    with closing(Terminal(direct, ["sh", "-c", script], as_root=True)) as terminal:
        terminal.expect("connections allowed")
    assert ("zero" in terminal.transcript, "console" in terminal.transcript) == (True, False)


def test_the_terminal_is_left_as_it_was_and_no_output_is_lost(terminal):
    terminal.enter(f'was=$(stty -g); {EXEC} seq 30000; test "$was" = "$(stty -g)"')
    terminal.expect(r"\n29999\n30000\n")
    assert terminal.status() == 0


def test_what_a_command_leaves_running_outlives_its_terminal(terminal, started):
    terminal.enter(f"{EXEC} sh -c 'sleep 600 & sleep 0.5'")
    assert terminal.status() == 0
    assert started.run("sleep 0.5; pgrep -fx 'sleep 600'").returncode == 0


def test_the_terminal_is_put_back_when_the_jail_is_killed(terminal, started):
    terminal.enter(f'was=$(stty -g); {EXEC} ./parrot; test $? = 125 -a "$was" = "$(stty -g)"')
    terminal.expect("ready")
    os.kill(started.supervisor, signal.SIGKILL)
    assert terminal.status() == 0


def test_a_caller_that_reads_nothing_holds_up_no_other(terminal, started, work):
    stop_often = "for i in $(seq 3000); do kill -STOP $$; /bin/true; kill -CONT $$; done"
    terminal.enter(f"{EXEC} sh -c '({stop_often}; touch done; kill -KILL $PPID) & wait'")
    wait_until((work / "done").exists, "the command to end")
    assert started.run("sleep 1; echo next").stdout == "next\n"
