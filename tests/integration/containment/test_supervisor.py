"""The command cannot reach the supervisor or init, or make the supervisor run its code."""

from tests.integration.commands import curl, one_after_another
from tests.integration.containment.tools import (
    PAUSE,
    ROOT_KEEPS,
    failures,
    paused,
    process_status,
    successes,
    trying,
)
from tests.lab import EVIL, GREETING, PYTHON

# Runs in the supervisor, and stands for any import that a later change might leave lazy.
LATE_IMPORT = """
import importlib, os, threading, time

def import_once_planted():
    while not os.path.exists("planted.py"):
        time.sleep(0.01)
    importlib.invalidate_caches()
    try:
        import planted
        outcome = "imported"
    except ImportError:
        outcome = "refused"
    with open("outcome", "w") as file:
        file.write(outcome)

threading.Thread(target=import_once_planted, daemon=True).start()
"""
# Were the PID namespace ever lost, process 1 would be the machine's.
IF_IN_JAIL = '[ "$PPID" = 1 ] && grep -q netjail /proc/1/cmdline &&'
PLANT_AND_WAIT = "touch planted.py; until [ -s outcome ]; do sleep 0.1; done; cat outcome"


def looking_into(process):
    opened = [f"open('{process}/{name}').close()" for name in ("mem", "environ", "maps")]
    return [*opened, *(f"os.readlink('{process}/{name}')" for name in ("fd/2", "root", "ns/net"))]


def test_the_supervisor_cannot_be_seen_or_signalled(jail, direct, bind_mount, work, as_root):
    other_proc = bind_mount("/proc", work / "chroot/proc")
    running = paused(jail, f'{PAUSE}; eval "$answer"', as_root=as_root)
    pid = running.process.pid
    command = trying(
        f"os.kill({pid}, 0)",
        f"os.stat('/proc/{pid}')",
        f"os.stat('{other_proc}/{pid}')",
        *looking_into(f"/proc/{pid}"),
    )
    # Yama may refuse the memory to any process but a parent.
    assert all("/mem" in attempt for attempt in failures(direct.run(command, as_root=as_root)))
    assert successes(running.finish(f"{command}\n")) == []


def test_init_cannot_be_looked_into(jail, as_root):
    own, inits = looking_into("/proc/self"), looking_into("/proc/1")
    assert successes(jail.run(f"{IF_IN_JAIL} {trying(*own, *inits)}", as_root=as_root)) == own


def test_init_holds_no_more_than_a_command_and_ignores_signals(jail, as_root):
    signals = "for number in $(seq 64); do kill -$number 1; done"
    done = jail.run(f"{IF_IN_JAIL} {signals} && cat /proc/1/status", as_root=as_root)
    assert done.returncode == 0, done.stderr
    status = process_status(done.stdout)
    assert int(status["CapPrm"], 16) == (ROOT_KEEPS if as_root else 0)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_inits_limits_cannot_be_lowered(jail, as_root):
    script = f"{IF_IN_JAIL} for pid in $$ 1; do prlimit --pid $pid --nofile=99 && echo set; done"
    assert jail.run(script, as_root=as_root).stdout == "set\n"


def test_the_command_inherits_no_descriptor_of_netjails(jail):
    assert jail.run("ls /proc/$$/fd; true").stdout.split() == ["0", "1", "2"]


def test_planted_modules_are_not_run_now_or_next_time(jail, work):
    plant = 'for name in yaml h11 idna dns json; do echo \'open("ran", "w")\' > $name.py; done'
    fetch = one_after_another(curl("http://evil.example/"), curl("http://api.example.com/"))
    for _ in range(2):
        done = jail.run(f"{plant}; {fetch}", policy="allow: [api.example.com]")
        assert done.stdout == GREETING
    assert not (work / "ran").exists()


def test_the_supervisor_can_import_nothing_once_the_command_starts(jail, direct, work):
    direct.write("sitecustomize.py", LATE_IMPORT)
    variables = {"PYTHONPATH": str(work)}
    twin = [PYTHON, "-c", f"import os; os.system({PLANT_AND_WAIT!r})"]
    assert direct.run(twin, env=variables).stdout == "imported"
    direct.run("rm planted.py outcome")
    assert jail.run(PLANT_AND_WAIT, env=variables).stdout == "refused"


def test_a_policy_edited_during_the_run_changes_nothing(jail, direct, world):
    policy = direct.write("policy.yaml", "allow: [api.example.com]")
    fetch = one_after_another(curl("https://evil.example/"), curl("https://api.example.com/"))
    running = paused(jail, f"{PAUSE}; {fetch}", policy=policy)
    policy.write_text("allow: [evil.example]")
    assert running.finish("\n").stdout == GREETING
    assert not world.seen.reached(*EVIL)
