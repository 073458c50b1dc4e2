"""Run many commands in one jail, 50 at a time, and look for what they leave behind."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import netjail

AT_ONCE = 50
WARM_UP = 300
SPARE_KIB = 2048
# malloc keeps freed memory for each of the caller's threads, which would look like a leak.
NO_THREAD_CACHES = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1"}


def leaks_after(runner, commands, report=lambda *_: None):
    program = [sys.executable, __file__, str(commands)]
    done = runner.run(program, env=NO_THREAD_CACHES, timeout=60 + commands / 10)
    assert done.returncode == 0, done.stderr
    before, after = json.loads(done.stdout)
    report(before, after)
    spare = {name: SPARE_KIB if name.endswith("KiB") else 0 for name in before}
    return [f"{x}: {before[x]} to {after[x]}" for x in before if after[x] > before[x] + spare[x]]


def _children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def _held(supervisor):
    (keeper,) = _children(supervisor)
    (init,) = _children(keeper)
    held = {"processes in the jail, zombies included": len(_children(init))}
    for name, pid in ("caller", os.getpid()), ("supervisor", supervisor), ("init", init):
        status = Path(f"/proc/{pid}/status").read_text()
        held[f"{name}'s KiB"] = int(re.search(r"RssAnon:\s+(\d+)", status)[1])
        with suppress(PermissionError):  # init's are closed to its user, but for their number
            held[f"{name}'s descriptors"] = os.stat(f"/proc/{pid}/fd").st_size or len(
                os.listdir(f"/proc/{pid}/fd")
            )
    return held


def _held_at_rest(supervisor):
    """The least of several counts. A caller hears of an exit before init has tidied up after it."""
    counts = []
    for _ in range(10):
        time.sleep(0.1)
        counts.append(_held(supervisor))
    return {name: min(count[name] for count in counts) for name in counts[0]}


def _run(jail, number):
    """Most succeed. Some fail, cannot be found, run out of time, or leave an orphan."""
    odd = {1: ["false"], 2: ["absent"], 3: ["sleep", "60"], 4: ["sh", "-c", "true &"]}
    command = odd.get(number % 50, ["echo", str(number)])
    with suppress(FileNotFoundError, subprocess.TimeoutExpired):
        done = jail.run(command, capture_output=True, timeout=0.1 if "sleep" in command else None)
        assert "echo" not in command or done.stdout == b"%d\n" % number


def main(commands):
    del os.environ["GLIBC_TUNABLES"]  # netjail's own processes run as they always do
    with netjail.Jail(keep_events=False) as jail, ThreadPoolExecutor(AT_ONCE) as pool:
        (supervisor,) = _children(os.getpid())
        counts = []
        for size in WARM_UP, commands:
            for start in range(0, size, 100):  # so that the pool's queue holds no memory
                list(pool.map(lambda number: _run(jail, number), range(start, start + 100)))
            counts.append(_held_at_rest(supervisor))
    print(json.dumps(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]))
