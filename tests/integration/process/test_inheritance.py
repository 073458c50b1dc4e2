"""The command is handed what netjail was handed: each test compares with a run without netjail."""

import os

import pytest

from tests.lab import NETJAIL, PYTHON

JAILED = f"{NETJAIL} run --log log.jsonl --"
SIGNAL_STATE = "grep -E '^Sig(Ign|Blk)' /proc/self/status"
DESCRIPTORS = "ls /proc/self/fd"


@pytest.mark.parametrize(
    ("caller", "report"),
    [
        ("", SIGNAL_STATE),
        ("env --ignore-signal=HUP,INT,QUIT,TERM,CHLD,TSTP,TTIN,TTOU", SIGNAL_STATE),
        ("env --block-signal=INT,TERM,USR1,CHLD,CONT", SIGNAL_STATE),
        ("umask 0077;", "sh -c umask"),
        ("umask 0;", "sh -c umask"),
        ("ulimit -Sn 200; ulimit -Sc 0; ulimit -Ss 4096;", "cat /proc/self/limits"),
        ("nice -n 3", "nice"),
        ("env -i", "/usr/bin/env"),
        ("env -i LANG=C B= A=\"$(printf '=\\377\\n.')\"", "/usr/bin/env"),
        ("", DESCRIPTORS),
        ("exec 3< /dev/null 9> /dev/null;", DESCRIPTORS),
    ],
)
def test_the_callers_state_is_passed_on(direct, caller, report):
    free = direct.run(f"{caller} {report}", text=False)
    jailed = direct.run(f"{caller} {JAILED} {report}", text=False)
    assert (jailed.returncode, jailed.stdout, jailed.stderr) == (0, free.stdout, b"")


def test_the_signals_that_python_ignores_are_always_reset(direct):
    jailed = direct.run(f"env --ignore-signal=PIPE,XFSZ {JAILED} {SIGNAL_STATE}")
    assert jailed.stdout == direct.run(SIGNAL_STATE).stdout


@pytest.mark.parametrize("closed", ["0", "1", "2", "012"])
def test_closed_standard_streams_stay_closed(direct, work, closed):
    check = "for n in 0 1 2; do test -e /proc/$$/fd/$n || s=$s$n; done; echo $s > closed"
    closing = " ".join(f"{number}>&-" for number in closed)
    done = direct.run(f"{JAILED} sh -c 'getent hosts evil.example; {check}' {closing}")
    assert done.returncode == 0
    assert (work / "closed").read_text() == f"{closed}\n"
    assert "netjail:" not in (work / "log.jsonl").read_text()  # the log did not become stderr


def test_a_handed_in_descriptor_works_and_its_reader_sees_it_close(jail):
    reading, writing = os.pipe()
    script = f"import os; os.write({writing}, b'hello'); os.close({writing}); input()"
    running = jail.popen([PYTHON, "-c", script], pass_fds=[writing])
    os.close(writing)
    with open(reading) as pipe:
        assert pipe.read() == "hello"
    assert running.finish("\n").returncode == 0


def test_a_writer_sees_the_command_close_standard_input(jail):
    running = jail.popen("exec <&-; echo closed; sleep 600")
    assert running.process.stdout.readline() == "closed\n"
    with pytest.raises(BrokenPipeError):
        os.write(running.process.stdin.fileno(), b"anyone?")


@pytest.mark.parametrize(
    ("numbers", "limits"),
    [
        ("$(seq 3 600)", "ulimit -n 700"),
        ("$(seq 200 699)", "ulimit -n 700"),
        ("$(seq 3 2 255)", "ulimit -n 256"),
    ],
    ids=["the lowest", "the highest", "every other"],
)
def test_each_descriptor_keeps_its_number(direct, numbers, limits):
    """With more than one message holds, and too many for a second copy of each."""
    caller = f'{limits}; for n in {numbers}; do eval "exec $n>file-$n"; done;'
    report = "find /proc/self/fd/ -lname '*/file-*' -printf '%f %l\\n'"
    free = direct.run(["bash", "-c", f"{caller} {report}"])
    jailed = direct.run(["bash", "-c", f"{caller} {JAILED} {report}"])
    assert "255 " in free.stdout
    assert (jailed.returncode, jailed.stdout, jailed.stderr) == (0, free.stdout, "")
