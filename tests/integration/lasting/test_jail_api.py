"""`netjail.Jail`. Each test runs a program that uses it."""

import textwrap

import pytest

from tests.integration.process import session
from tests.lab import GREETING, PYTHON
from tests.many_commands import leaks_after

PREAMBLE = """
import asyncio, os, signal, subprocess, sys, netjail
from pathlib import Path
from pytest import raises
from subprocess import PIPE

def fetch(jail, host):
    return jail.run(["curl", "-s", f"https://{host}/"], capture_output=True, text=True)

def supervisor():
    return int(Path(f"/proc/self/task/{os.getpid()}/children").read_text())
"""


@pytest.fixture
def program(direct):
    def run(source):
        done = direct.run([PYTHON, "-W", "error", "-c", PREAMBLE + textwrap.dedent(source)])
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_commands_share_a_jail_whose_rules_can_change(program):
    source = """
    from tests.lab import wait_until
    with netjail.Jail(policy=netjail.Policy(allow=["api.example.com"])) as jail:
        print(fetch(jail, "api.example.com").stdout, end="")
        # Or `deny` could cut that connection, which is a refusal too.
        wait_until(lambda: any(event.event == "close" for event in jail.events), "it to close")
        jail.deny("api.example.com")
        jail.allow("www.example.com")
        print([event.reason for event in fetch(jail, "api.example.com").blocked])
        allowed = fetch(jail, "www.example.com")
        print(allowed.stdout, allowed.blocked, sep="")
        with raises(netjail.PolicyError):
            jail.allow("169.254.169.254")
        print([event.host for event in jail.blocked])
    print(jail.events[0].event, jail.events[-1].event)
    """
    expected = f"{GREETING}['denied']\n{GREETING}[]\n['api.example.com']\nstart exit\n"
    assert program(source) == expected


def test_it_takes_subprocesses_options(program, work):
    source = """
    os.mkdir("inner")
    reading, writing = os.pipe()
    with netjail.Jail() as jail:
        script = f"pwd; umask; echo $A; cat; echo b >&2; echo c >/dev/fd/{writing}"
        options = dict(cwd="inner", umask=0o77, env={"A": "a"}, pass_fds=[writing])
        done = jail.run(script, shell=True, input=b"in", stdout=PIPE, stderr=-2, **options)
        print(done.stdout.decode().split(), os.read(reading, 9), flush=True)
        jail.run(["echo", "inherited"])
        for error, arguments in (
            (subprocess.CalledProcessError, dict(args=["false"], check=True)),
            (FileNotFoundError, dict(args=["absent"], capture_output=True)),
            (FileNotFoundError, dict(args=["true"], cwd="absent")),
            (ValueError, dict(args=["true"], preexec_fn=print)),
        ):
            with raises(error):
                jail.run(**arguments)
    with raises(netjail.SetupError, match="closed"):
        jail.run(["true"])
    """
    assert program(source) == f"['{work}/inner', '0077', 'a', 'inb'] b'c\\n'\ninherited\n"


def test_a_timeout_ends_one_command_and_not_the_jail(program):
    source = """
    with netjail.Jail() as jail:
        other = jail.Popen(["cat"], stdin=PIPE, stdout=PIPE, text=True)
        jail.Popen(["tail", "-f", "/dev/null"])  # forgotten, and so left running
        with raises(subprocess.TimeoutExpired):
            jail.run("sleep 600; true", shell=True, capture_output=True, timeout=0.5)
        wait = "while pgrep -x sleep; do :; done >/dev/null; pgrep -c tail"
        jail.run(wait, shell=True, timeout=30)
        assert other.poll() is None and Path(f"/proc/{other.pid}/comm").read_text() == "cat\\n"
        print(other.communicate("alive")[0], other.returncode)
        last = jail.Popen(["sleep", "600"])
    print(last.wait())
    """
    assert program(source) == "1\nalive 0\n-15\n"


def test_it_works_with_asyncio(program):
    source = """
    async def main():
        seen = []
        async def on_event(event):
            seen.append(event.event)

        async with netjail.Jail(on_event=on_event) as jail:
            os.mkfifo("both")  # each waits for the other
            scripts = "echo met >both", "cat both"
            runs = (jail.run_async(x, shell=True, capture_output=True) for x in scripts)
            print((await asyncio.gather(*runs))[1].stdout)
            with raises(TimeoutError):
                await asyncio.wait_for(jail.run_async(["sleep", "600"]), 1)
            print((await jail.run_async(["pgrep", "sleep"])).returncode)
        print(seen[0], seen[-1])

    asyncio.run(main())
    """
    assert program(source) == "b'met\\n'\n1\nstart exit\n"


def test_a_blocking_call_in_the_loop_does_not_wait_for_the_loop(program):
    source = """
    async def main():
        async with netjail.Jail(on_event=lambda event: None) as jail:
            print(jail.run(["true"]).returncode)

    asyncio.run(main())
    """
    assert program(source) == "0\n"


def test_on_event_can_use_the_jail_from_the_first_event_on(program):
    source = """
    def on_event(event):
        if event.event == "start":
            jail.allow("api.example.com")
            print(jail.run(["true"]).returncode)
        if event.host == "evil.example":
            process.kill()
            process.wait()

    jail = netjail.Jail(on_event=on_event)
    with jail:
        process = jail.Popen("read _; getent hosts evil.example; sleep 600", shell=True, stdin=PIPE)
        process.communicate(b"\\n")
    print(process.returncode)
    """
    assert program(source) == "0\n-9\n"


def test_an_async_on_event_can_run_a_command_and_close_the_jail(program):
    source = """
    async def main():
        async def on_event(event):
            if event.host == "evil.example" and not statuses:
                statuses.append((await jail.run_async(["true"])).returncode)
                jail.close()

        statuses = []
        async with netjail.Jail(on_event=on_event) as jail:
            done = await jail.run_async("getent hosts evil.example; exec sleep 600", shell=True)
        print(statuses, done.returncode)

    asyncio.run(main())
    """
    assert program(source) == "[0] -15\n"


def test_a_failure_of_the_jail_is_an_error_and_not_a_status(program):
    source = """
    with raises(netjail.PolicyError, match="absent.yaml"), netjail.Jail(policy="absent.yaml"):
        pass
    with raises(netjail.SetupError, match="killed"), netjail.Jail() as jail:
        process = jail.Popen(["sleep", "600"])
        os.kill(supervisor(), signal.SIGKILL)
        for attempt in process.wait, lambda: jail.run(["true"]):
            with raises(netjail.SetupError, match="has ended"):
                attempt()
    print("raised")
    """
    assert program(source) == "raised\n"


def test_the_jail_ends_with_the_program(program):
    source = """
    jail = netjail.Jail()
    jail.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    print(supervisor(), flush=True)
    os._exit(0)
    """
    session.wait_until_empty(int(program(source)))


def test_a_real_secret_does_not_enter_and_little_is_imported(direct):
    direct.write("p.yaml", "secrets: {KEY: {hosts: [api.example.com]}}")
    source = """import sys, netjail
with netjail.Jail(policy="p.yaml") as jail:
    jail.run(["printenv", "KEY"])
print(sys.modules.keys() & {"click", "pydantic", "asyncio"})"""
    done = direct.run([PYTHON, "-c", source], env={"KEY": "a-real-value"})
    assert done.stdout.startswith("netjail_"), done.stderr
    assert done.stdout.endswith("\nset()\n")


def test_many_commands_at_once_leave_nothing_behind(direct):
    assert leaks_after(direct, commands=500) == []
