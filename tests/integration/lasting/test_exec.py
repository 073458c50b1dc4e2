"""`netjail start`, `exec` and `stop`."""

import os
import signal
from pathlib import Path

import pytest

from tests.integration.lasting.test_nobody_waits import child_of, stopped
from tests.integration.process import session
from tests.integration.test_control import Agent
from tests.lab import GREETING, NETJAIL, PYTHON, TIME_SCALE, require, wait_until
from tests.lab.processes import finish

KEY = "sk-lab-0123456789abcdefghijklmnopqrstuv"
SECRETS = "allow: [api.example.com]\nsecrets: {KEY: {hosts: [api.example.com]}}"
IN_THE_BACKGROUND = "</dev/null >/dev/null 2>&1 &"
# What `netjail exec` sends, for those whom the command itself would not even let try.
INTRUDER = """
import socket, sys
from netjail.jail.command_messages import *
from netjail.linux.channel import Channel
channel = Channel(socket.socket(socket.AF_UNIX))
channel.socket.connect("\\0netjail/control/" + sys.argv[1])
channel.send(ExecSpec("/bin/true", ["true"], {}, "/", 0, [], [], [], None))
channel.receive(CommandReady)
"""


@pytest.fixture
def started(jail):
    return jail.start(allow=["api.example.com"], options=["--name", "job"])


def running(started, script):
    """Returns once the script has printed a line."""
    process = started.popen(script)
    assert process.stdout.readline()
    return process


def is_running(started, name):
    return started.run(["pgrep", "-x", name]).returncode == 0


def test_a_server_of_one_command_serves_the_next_until_stop(started, jail):
    socat = require("socat")
    for address in "TCP-LISTEN:8000", "UNIX-LISTEN:own.sock":
        assert started.run(f"{socat} {address},fork EXEC:cat {IN_THE_BACKGROUND}").returncode == 0
    for address in "TCP:localhost:8000", "UNIX-CONNECT:own.sock":
        assert started.run(f"echo hello | socat -t9 - {address},retry=30").stdout == "hello\n"
    supervisor = started.supervisor
    stopped = jail.netjail("stop", "job")
    assert (stopped.returncode, "2 leftover processes ended" in stopped.stderr) == (0, True)
    session.wait_until_empty(supervisor)


def test_a_command_keeps_its_callers_folder_environment_umask_and_streams(started, direct, work):
    direct.run("mkdir inner")
    script = "pwd; echo $OWN; umask; cat; echo complaint >&2; exit 7"
    done = started.run(script, cwd=work / "inner", env={"OWN": "é"}, umask=0o027, input="typed")
    assert (done.returncode, done.stderr) == (7, "complaint\n")
    assert done.stdout == f"{work}/inner\né\n0027\ntyped"


def test_it_gets_no_other_descriptor_and_none_of_starts_signal_settings(direct):
    state = "ls /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; ulimit -n; true"
    script = f"""ulimit -Sn 500; (trap '' USR1; {NETJAIL} start --name job >/dev/null)
        trap '' HUP; sh -c "$0" 0<&-; echo; {NETJAIL} exec job sh -c "$0" 0<&- 7</dev/null
        {NETJAIL} stop job"""
    outside, inside = direct.run(["sh", "-c", script, state]).stdout.split("\n\n")
    assert inside.split() == outside.split()


def test_it_takes_its_callers_limits_up_to_the_jails_own(direct):
    script = f"""(ulimit -n 300; {NETJAIL} start --name job >/dev/null)
        ulimit -t 900; {NETJAIL} exec job sh -c 'ulimit -Ht; ulimit -Hn'; {NETJAIL} stop job"""
    assert direct.run(script).stdout.split() == ["900", "300"]


def test_a_large_environment_passes(started):
    variables = {f"V{number}": "x" * 100_000 for number in range(10)}
    assert started.run("echo ${#V9}", env=variables).stdout == "100000\n"


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [(["absent"], 127, "not found"), (["/etc/passwd"], 126, "executable"), ("kill -9 $$", -9, "")],
)
def test_exec_ends_as_run_does(started, command, status, words):
    done = started.run(command)
    assert (done.returncode, words in done.stderr) == (status, True)


def test_a_folder_that_the_jail_cannot_see_is_refused(jail, direct, work):
    direct.run("mkdir -p private/inner")
    done = jail.start(options=["--hide", "private"]).run("pwd", cwd=work / "private/inner")
    assert (done.returncode, done.stdout) == (125, "")
    assert "a folder that the jail can see" in done.stderr


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_a_signal_is_passed_on(started, name):
    process = running(started, f"trap 'exit 3' {name}; echo; while :; do sleep 0.1; done")
    process.send_signal(signal.Signals[f"SIG{name}"])
    assert process.wait(60) == 3


def test_killing_exec_ends_its_own_command_and_no_other(started):
    other = running(started, "echo; exec cat")
    process = running(started, "timeout 600 sleep 600 & echo; wait")  # timeout makes a group
    wait_until(lambda: is_running(started, "sleep"), "the command's child")
    process.kill()
    wait_until(lambda: not is_running(started, "sleep"), "the command's child to end")
    assert other.communicate("alive", 60)[0] == "alive"


def test_no_command_can_keep_the_next_from_starting(started):
    started.run('[ "$PPID" = 1 ] && grep -q netjail /proc/1/cmdline && kill -KILL -1')
    assert started.run("echo next").stdout == "next\n"


@pytest.mark.parametrize("victim", ["supervisor", "keeper", "init"])
def test_when_netjail_is_killed_each_command_ends_with_125(started, victim):
    supervisor, waiting = started.supervisor, [running(started, "echo; exec cat") for _ in range(3)]
    os.kill(session.roles(supervisor)[victim], signal.SIGKILL)
    assert [process.wait(60) for process in waiting] == [125] * 3
    said = waiting[0].stderr.read()
    assert "has ended" in said
    assert ("was killed" in said) == (victim != "supervisor")
    session.wait_until_empty(supervisor)


def test_refusals_are_shown_by_exec_and_fail_stop_only_if_asked(jail, started):
    assert started.run("curl -s https://api.example.com/").stdout == GREETING
    for _ in range(2):
        assert "netjail: blocked evil.example" in started.run("curl -s evil.example").stderr
    assert started.run("true").stderr == ""
    stopped = started.stop("--fail-on-block")
    assert stopped.returncode == 123
    assert "1 connection allowed, 1 destination blocked" in stopped.stderr
    assert stopped.stderr.count("netjail: blocked evil.example") == 1
    assert [event.program for event in stopped.select(event="command")] == ["sh"] * 4

    for options, status in ([], 0), (["--fail-on-block"], 123):
        again = jail.start(options=options)
        again.run("getent hosts evil.example")
        assert again.stop().returncode == status


def test_stop_gives_a_command_its_grace(started):
    process = running(started, "trap 'sleep 1; exit 4' TERM; echo; while :; do sleep 0.1; done")
    assert started.stop().returncode == 0
    assert process.wait(60) == 4


def test_a_started_jail_holds_none_of_its_callers_pipes(direct, jail):
    done = direct.run(f"{NETJAIL} start --name job 3>&1 | cat")
    assert jail.netjail("stop", done.stdout.strip()).returncode == 0


def test_a_jail_that_run_started_takes_commands_too_and_can_be_stopped(jail):
    agent = Agent(jail, "agent", allow=["api.example.com"])
    done = jail.netjail("exec", "agent", "curl", "-s", "api.example.com", "evil.example")
    assert done.stdout == GREETING
    assert jail.netjail("stop", "agent", "--fail-on-block").returncode == 123
    assert agent.running.finish().returncode == -signal.SIGTERM


@pytest.mark.parametrize("on_term", ["-", "''"], ids=["ends", "must-be-killed"])
def test_a_started_jail_ends_at_its_timeout_and_exec_says_so(jail, on_term):
    started = jail.start(options=["--timeout", str(4 * TIME_SCALE), "--grace", "0.1"])
    done = started.run(f"trap {on_term} TERM; sleep 600")
    assert (done.returncode, "ran past its --timeout" in done.stderr) == (124, True)
    wait_until(lambda: '"timed_out":true' in started.log.read_text(), "the jail's end")


def test_the_log_says_why_a_jail_failed_that_nobody_stopped(started):
    os.kill(session.roles(started.supervisor)["init"], signal.SIGKILL)
    wait_until(lambda: '"error":"the jail\'s init' in started.log.read_text(), "the jail's end")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["start", "--name", "job"], 'is named "job" already'),
        (["start", "--policy", "absent.yaml"], "absent.yaml"),
        (["start", "--", "true"], "extra argument"),
        (["exec", "job"], "Missing argument"),
        (["exec", "other", "--", "true"], "no running jail"),
        (["stop", "other"], "no running jail"),
    ],
)
def test_a_mistake_is_named(jail, started, words, cause):
    done = jail.netjail(*words)
    assert (done.returncode, done.stdout, cause in done.stderr) == (125, "", True)


def test_a_real_secret_of_the_caller_does_not_enter(jail, world):
    started = jail.start(policy=SECRETS, env={"KEY": KEY})
    newer = "sk-lab-a-newer-value"
    variables = {"KEY": newer, "OLD": f"Bearer {KEY}", "NEW": f"Bearer {newer}"}
    variables |= {"https_proxy": "http://me:hunter2@proxy.example:3128"}
    script = 'cat /proc/*/environ; curl -fsS -H "X-Key: $KEY" https://api.example.com/'
    done = started.run(script, env=variables)
    assert done.stdout.endswith(GREETING), done.stderr
    assert [secret for secret in (KEY, newer, "hunter2") if secret in done.stdout] == []
    assert world.seen.requests[0].headers["X-Key"] == KEY

    refused = started.run(["echo", KEY])
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "is in the command line" in refused.stderr


def test_only_the_owner_and_root_can_exec(root, jail, direct, started):
    intrusion = [PYTHON, "-c", INTRUDER, f"{direct.uid}/{started.id}"]
    stranger = {"user": 4321, "group": 4321, "cwd": "/"}
    assert direct.run(intrusion).returncode == 0
    assert direct.run(intrusion, **stranger).returncode != 0
    assert jail.netjail("stop", started.id, **stranger).returncode == 125
    assert started.run("id -u", as_root=True).stdout == f"{direct.uid}\n"
    by_name = jail.netjail("exec", "job", "true", as_root=True)
    assert (by_name.returncode, "give its whole id" in by_name.stderr) == (125, True)


def test_no_jail_can_exec_or_stop(jail, direct, started):
    for inside in started.run, jail.run:
        assert inside([PYTHON, "-c", INTRUDER, f"{direct.uid}/{started.id}"]).returncode != 0
        assert inside([NETJAIL, "stop", "job"]).returncode == 125
    assert started.run("true").returncode == 0


def test_exec_imports_next_to_nothing(started):
    imports = started.run(["true"], env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    names = {line.split()[-1] for line in imports.splitlines()}
    assert "netjail.cli.executing" in names
    assert not names & {"click", "pydantic", "asyncio", "yaml"}


def test_start_warns_if_exec_would_load_what_the_jail_wrote(jail, work):
    writable = jail.start(env={"PYTHONPATH": f"/usr/lib:{work}/later"}).start.stderr
    assert writable.startswith(f"netjail: warning: the jail can write to {work}/later,")
    assert jail.start(env={"PYTHONPATH": "/usr/lib"}).start.stderr == ""


def test_a_command_that_ends_with_the_first_keeps_its_status(direct):
    reader, writer = os.pipe()
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    waiting = ["--", "sh", "-c", "echo up; read line; exit 7"]
    first = direct.popen([*pinned, NETJAIL, "run", "--name", "job", *waiting], stdin=reader)
    assert first.stdout.readline()
    later = [direct.popen([NETJAIL, "exec", "job", *waiting], stdin=reader) for _ in range(8)]
    assert all(each.stdout.readline() for each in later)
    init = child_of(child_of(first.pid))

    def have_all_exited():
        children = Path(f"/proc/{init}/task/{init}/children").read_text().split()
        return all(") Z " in Path(f"/proc/{x}/stat").read_text() for x in children)

    with stopped(init):  # so that it reaps them all at once
        os.close(reader)
        os.close(writer)
        wait_until(have_all_exited, "the commands to exit")
    assert [finish(each).returncode for each in (first, *later)] == [7] * 9


def test_a_false_jail_cannot_use_up_the_descriptors_of_ps(direct, started):
    program = """
import os, socket, sys
address = f"\\0netjail/control/{os.geteuid()}/00000000"
listener = socket.create_server(address, family=socket.AF_UNIX)
print("listening", flush=True)
caller = listener.accept()[0]
for byte in b"\\xff\\0\\0\\0  ":  # the start of a message that never ends
    socket.send_fds(caller, [bytes([byte])], [0] * 20)
sys.stdin.read()
"""
    false_jail = direct.popen([PYTHON, "-c", program])
    assert false_jail.stdout.readline() == "listening\n"
    done = direct.run(f"ulimit -n 64; exec {NETJAIL} ps")
    finish(false_jail)
    assert started.id in done.stdout, done.stderr


def test_neither_a_ring_nor_a_descriptor_above_the_limit_stops_a_run(direct):
    caller = """
import ctypes, os, resource, sys
if (ring := ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))) >= 0:
    os.set_inheritable(ring, True)
os.dup2(0, 200)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.execv(sys.argv[1], sys.argv[1:])
"""
    done = direct.run([PYTHON, "-c", caller, NETJAIL, "run", "--", "ls", "/proc/self/fd"])
    assert (done.stdout.split(), done.stderr) == (["0", "1", "2", "200", "3"], "")
