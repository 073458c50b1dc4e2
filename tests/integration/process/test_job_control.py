"""Stopping, `fg` and `bg` at a real terminal."""

import os
import signal

import pytest

from tests.integration.terminal import CTRL_D, CTRL_Z
from tests.lab import wait_until

ALONE = "netjail run -- ./parrot"
IN_A_SCRIPT = f"sh -c '{ALONE}; exit $?'"
JOBS = {"alone": ALONE, "script": IN_A_SCRIPT, "pipeline": f"{ALONE} | cat"}

each_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


def wait_for_stop(shell):
    shell.expect("Stopped")
    shell.wait_until_stopped("netjail")


def bring_back(shell):
    shell.enter("fg")
    shell.expect("continued")
    shell.enter("hello")
    shell.expect("read hello")


def end(shell):
    shell.press(CTRL_D)
    return shell.status()


@each_job
@pytest.mark.parametrize("keys", [CTRL_Z, "suspend\n"], ids=["ctrl-z", "by itself"])
def test_a_stopped_job_comes_back_with_fg(shell, job, keys):
    shell.enter(job)
    shell.expect("ready")
    shell.enter("hello")
    shell.expect("read hello")
    for _ in range(2):
        shell.press(keys)
        wait_for_stop(shell)
        bring_back(shell)
    assert end(shell) == 0


def test_a_stopped_job_goes_on_with_bg_and_has_its_network(shell, world):
    wait_then_resolve = "echo $((6 * 7)); read line < gate; getent hosts api.example.com"
    shell.enter(f"mkfifo gate; netjail run --allow api.example.com -- sh -c '{wait_then_resolve}'")
    shell.expect("42\n")
    shell.press(CTRL_Z)
    wait_for_stop(shell)
    assert shell.status() == 128 + signal.SIGTSTP
    shell.enter("bg; echo > gate")
    shell.expect("Done")
    assert world.seen.names


@each_job
def test_a_background_job_that_reads_the_terminal_stops_until_fg(shell, job):
    shell.enter(f"{job} &")
    wait_for_stop(shell)
    bring_back(shell)
    assert end(shell) == 0


def test_a_stopped_job_can_be_killed(shell):
    shell.enter(ALONE)
    shell.expect("ready")
    shell.press(CTRL_Z)
    wait_for_stop(shell)
    shell.enter("kill %1")
    shell.expect("Terminated")
    assert not shell.processes("parrot")


SLEEPER = """\
import os, signal
os.system("getent hosts api.example.com other.example.com")  # gives the supervisor its threads
for turn in range(5):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    os.kill(0, signal.SIGTSTP)
    print("woke to", signal.sigpending(), flush=True)
    signal.sigwait([signal.SIGTERM])
"""


def test_a_signal_sent_to_a_stopped_job_is_there_when_it_wakes(shell, direct):
    """If it came later, a job that stops again at once would never act on it."""
    direct.write("sleeper.py", SLEEPER)
    shell.enter("netjail run --allow api.example.com -- python3 sleeper.py")
    for _ in range(5):
        supervisor = shell.wait_until_stopped("netjail")
        os.kill(supervisor.pid, signal.SIGTERM)
        os.kill(supervisor.pid, signal.SIGCONT)
        assert "SIGTERM" in shell.expect("woke to .*\n")[0]


def test_a_job_that_no_shell_can_wake_is_hung_up_when_it_reads_the_terminal(shell, work):
    reader = "netjail run -- sh -c 'read line < gate; cat /dev/tty'"
    shell.enter(f"mkfifo gate; ( ({reader}; echo $? > new; mv new status) & ); echo > gate")
    wait_until((work / "status").exists, "the job to end", 60)
    assert int((work / "status").read_text()) == 128 + signal.SIGHUP
