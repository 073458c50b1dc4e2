"""The Python API. Each test is a program, run as the unprivileged user, that asserts for itself."""

import textwrap

import pytest

from tests.lab import EVIL, GREETING, PYTHON, WEB

PRELUDE = f"""
import asyncio, os, signal, subprocess, threading, netjail
from concurrent.futures import ThreadPoolExecutor
from pytest import raises
GREETING = {GREETING!r}
TEXT = dict(capture_output=True, text=True)

def is_held(path):
    return subprocess.run(["flock", "--nonblock", path, "true"]).returncode != 0
"""
# A daemon that holds a lock for as long as anything of the jail is alive.
LINGERS = "setsid flock lock sh -c 'echo held; exec sleep 100' & wait"


@pytest.fixture
def program(direct):
    def run(source, **options):
        done = direct.run([PYTHON, "-P", "-c", PRELUDE + textwrap.dedent(source)], **options)
        assert (done.returncode, done.stderr) == (0, "")

    return run


def test_run_gives_output_status_and_events(program, world):
    program("""
        policy, seen = netjail.Policy(allow=["api.example.com"]), []
        urls = ["https://api.example.com", "https://evil.example"]
        done = netjail.run(["curl", "-s", *urls], policy=policy, on_event=seen.append, **TEXT)
        assert isinstance(done, subprocess.CompletedProcess)
        assert (done.returncode, done.stdout, done.stderr) == (6, GREETING, "")
        assert done.args == ["curl", "-s", *urls]
        assert [(x.host, x.reason) for x in done.blocked] == [("evil.example", "not-allowed")]
        assert seen == done.events and (seen[0].event, seen[-1].event) == ("start", "exit")
    """)
    assert not world.seen.reached(*EVIL)


def test_labels_are_on_every_event(program):
    program("""
        labels = {"task": "17"}
        done = netjail.run(["curl", "-s", "https://evil.example"], labels=labels)
        with netjail.Jail(labels=labels) as jail:
            jail.run(["curl", "-s", "https://evil.example"])
        assert done.blocked and jail.blocked
        assert all(x.labels == labels for x in done.events + done.blocked + jail.events)
        raises(ValueError, netjail.run, ["true"], labels={"a b": "c"})
    """)


def test_the_options_of_subprocess(program, direct, work):
    (work / "sub").mkdir()
    direct.write("sub/yaml.py", "raise SystemExit('planted')")
    direct.write("p.yaml", "allow: [api.example.com]")
    program("""
        reader, writer = os.pipe()
        done = netjail.run(
            f"cat; echo $ONLY $HOME ${{PWD##*/}}; ls /proc/$$/fd; echo handed >&{writer}",
            shell=True, input="in ", env={"ONLY": "this"}, cwd="sub", pass_fds=[writer],
            policy="p.yaml", log="log", **TEXT,
        )
        assert done.stdout.split() == ["in", "this", "sub", "0", "1", "2", str(writer)], done
        assert os.read(reader, 99) == b"handed\\n" and os.path.getsize("log")
        done = netjail.run(["alias", "-c", "echo $0"], executable="/bin/sh", **TEXT)
        assert done.stdout == "alias\\n"
        assert netjail.run("kill -TERM $$", shell=True).returncode == -signal.SIGTERM
        with raises(subprocess.CalledProcessError) as error:
            netjail.run("exit 125", shell=True, check=True)
        assert error.value.returncode == 125
    """)


def test_failures_are_exceptions_never_statuses(program):
    program("""
        descriptors = os.listdir("/proc/self/fd")
        with raises(netjail.PolicyError, match="missing.yaml"):
            netjail.run("true", policy="missing.yaml")
        with raises(netjail.PolicyError, match="not set"):
            netjail.Popen("true", policy=netjail.Policy(unix_sockets=["$UNSET"]))
        with raises(netjail.SetupError, match="cannot write the log"):
            netjail.Popen("true", log="missing/log", stdout=subprocess.PIPE)
        with raises(FileNotFoundError):
            netjail.run("no-such-program")
        with raises(netjail.SetupError, match="appeared"):
            netjail.run(["touch", "made"], policy=netjail.Policy(files={"hide": ["made"]}))
        with raises(ZeroDivisionError):
            netjail.run(["sleep", "100"], on_event=lambda event: 1 / 0)
        assert os.listdir("/proc/self/fd") == descriptors
    """)


def test_popen_streams_reports_as_it_goes_and_outlives_its_thread(program):
    program("""
        blocked = threading.Event()
        with ThreadPoolExecutor() as pool:
            process = pool.submit(
                netjail.Popen, "curl -s evil.example; cat", shell=True, text=True,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                on_event=lambda event: event.verdict == "block" and blocked.set(),
            ).result()
        assert blocked.wait(50) and process.poll() is None
        print("ping", file=process.stdin, flush=True)
        assert process.stdout.readline() == "ping\\n"
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    """)


def test_a_timeout_and_a_cancellation_end_the_whole_jail(program):
    program(f"""
        with raises(subprocess.TimeoutExpired) as error:
            netjail.run({LINGERS!r}, shell=True, timeout=3, capture_output=True)
        assert error.value.stdout == b"held\\n" and not is_held("lock")

        async def cancel():
            task = asyncio.create_task(netjail.run_async({LINGERS!r}, shell=True, **TEXT))
            while not is_held("lock"):
                await asyncio.sleep(0.05)
            task.cancel()
            with raises(asyncio.CancelledError):
                await task
            assert not is_held("lock")

        asyncio.run(cancel())
    """)


@pytest.mark.parametrize(
    "start_all",
    [
        "results = list(ThreadPoolExecutor(50).map(partial(job, netjail.run), range(50)))",
        "async def main():\n"
        "    return await asyncio.gather(*(job(netjail.run_async, n) for n in range(50)))\n"
        "results = asyncio.run(main())",
    ],
    ids=["threads", "asyncio"],
)
def test_fifty_jails_at_once_keep_their_own_policy_and_events(program, world, start_all):
    world.dns.set("*.example.net", WEB.v4)
    source = textwrap.dedent("""
        from functools import partial
        os.mkdir("up")
        heard = [[] for _ in range(50)]

        def job(run, n):
            all_are_up = f"touch up/{n}; until [ $(ls up | wc -l) = 50 ]; do sleep 1; done"
            script = f"{all_are_up}; curl -s h{n}.example.net h{n + 1}.example.net"
            policy = netjail.Policy(allow=[f"h{n}.example.net"])
            return run(script, shell=True, policy=policy, on_event=heard[n].append, **TEXT)

        START_ALL
        for n, done in enumerate(results):
            assert done.stdout == GREETING
            assert [event.host for event in done.blocked] == [f"h{n + 1}.example.net"]
            assert heard[n] == done.events and len({event.jail for event in done.events}) == 1
        assert len(results) == 50
    """)
    program(source.replace("START_ALL", start_all), timeout=280)


def test_a_relative_search_path_loads_nothing_from_the_commands_folder(program, direct, work):
    (work / "sub").mkdir()
    direct.write("sub/sitecustomize.py", "import os; os._exit(9)")
    source = """
        done = netjail.run("echo $PYTHONPATH", shell=True, cwd="sub", **TEXT)
        assert done.stdout == ".\\n"
    """
    program(source, env={"PYTHONPATH": "."})


def test_save_leaves_alone_a_file_that_the_policy_only_extends(program, direct, work):
    direct.write("base.yaml", "allow: [api.example.com]\n")
    program("""
        policy = netjail.Policy(extends=["base.yaml"])
        with netjail.Popen("cat", policy=policy, name="agent", stdin=subprocess.PIPE):
            done = subprocess.run(["netjail", "allow", "agent", "evil.example", "--save"], **TEXT)
        assert "no policy file" in done.stderr, done
    """)
    assert "evil" not in (work / "base.yaml").read_text()


def test_a_slow_on_event_hears_everything(program):
    program("""
        import time
        policy, seen = netjail.Policy(allow=["api.example.com"]), []
        fetch = ["curl", "-s", "-H", "Connection: close", "http://api.example.com/[1-600]"]
        done = netjail.run(
            fetch, policy=policy, on_event=lambda x: (time.sleep(0.01), seen.append(x)), **TEXT
        )
        assert done.stdout == GREETING * 600
        assert sum(event.event == "close" for event in seen) == 600
    """)


def test_events_need_not_be_kept_and_refusals_are_then_bounded(program):
    program("""
        seen = []
        look_up = "getent ahostsv4 $(seq -f name%g.example 1100)"
        done = netjail.run(look_up, shell=True, keep_events=False, on_event=seen.append)
        assert done.events == [] and len(done.blocked) == 1001
        assert done.blocked[0].host == "name1.example" and done.blocked[-1].reason == "lost"
        assert sum(event.count for event in done.blocked) == seen[-1].details["blocked"]
    """)


def test_a_reverse_lookup_is_not_among_the_refusals(program):
    program(f"""
        done = netjail.run(["getent", "hosts", "{WEB.v4}"])
        assert done.blocked == [] and any(x.reason == "unsupported" for x in done.events)
    """)


def test_on_event_may_kill_the_jail_and_wait_however_far_behind_it_is(program):
    program("""
        import time

        def on_event(event):
            if event.host == "name1.example" and not os.path.exists("killed"):
                while not os.path.exists("done"):
                    time.sleep(0.05)
                process.kill()
                process.wait()
                os.mkdir("killed")

        script = "read _; getent ahostsv4 $(seq -f name%g.example 2000); touch done; sleep 100"
        process = netjail.Popen(script, shell=True, on_event=on_event, stdin=subprocess.PIPE)
        process.stdin.close()
        process.wait()
        assert os.path.exists("killed")
    """)
