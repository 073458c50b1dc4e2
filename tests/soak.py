"""Launch netjail many times, kill it at random moments, and look for anything left behind."""

import argparse
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.integration.process import session
from tests.lab import WEB, Jail, Lab
from tests.many_commands import leaks_after

VICTIMS = ["supervisor", "supervisor", "keeper", "init"]
LASTING_COMMAND = "touch started; setsid sleep 600 & exec sleep 600"


class Soak:
    def __init__(self, runner, seed):
        self.problems = []
        self.launch_seconds = []
        self.kills_after_start = 0
        self._runner = runner
        self._random = random.Random(seed)
        self._log = runner.write("soak.jsonl", "")
        self._before = self._surroundings()

    def run(self, launches, kills):
        for number in range(launches):
            self._attempt(f"launch {number}", ["getent", "ahostsv4", "api.example.com"], self._end)
        for number in range(kills):
            self._attempt(f"kill {number}", LASTING_COMMAND, self._kill)

    def _attempt(self, label, command, act):
        self._log.write_text("")
        running = Jail(self._runner).popen(
            command,
            allow=["api.example.com"],
            log=self._log,
            env={"TMPDIR": str(self._runner.work)},
        )
        try:
            problem = act(running)
            session.wait_until_empty(running.process.pid)
        except (subprocess.TimeoutExpired, TimeoutError):
            problem = f"processes left: {session.members(running.process.pid)}"
        self._runner.close()
        before, self._before = self._before, self._surroundings()
        if problem := problem or before ^ self._before:
            self.problems.append(f"{label}: {problem}")

    def _end(self, running):
        began = time.monotonic()
        done = running.finish()
        self.launch_seconds.append(time.monotonic() - began)
        is_right = done.returncode == 0 and WEB.v4 in done.stdout and not done.stderr
        return None if is_right else f"status {done.returncode}: {done.stderr}"

    def _kill(self, running):
        time.sleep(self._random.uniform(0, 1.5) * statistics.median(self.launch_seconds))
        victim, supervisor = self._random.choice(VICTIMS), running.process.pid
        os.kill(session.roles(supervisor).get(victim, supervisor), signal.SIGKILL)
        done = running.finish()
        with suppress(FileNotFoundError):
            (self._runner.work / "started").unlink()
            self.kills_after_start += 1
        is_right = done.returncode in (125, -signal.SIGKILL) and "Traceback" not in done.stderr
        return None if is_right else f"{victim}: status {done.returncode}: {done.stderr}"

    def _own_folders(self):
        """Every launch makes them if they are missing."""
        ends = (self._runner.work / x / "netjail" for x in (".config", ".local/state"))
        return {folder for end in ends for folder in (end, *end.parents)}

    def _surroundings(self):
        """Mounts, links and files."""
        return {
            *Path("/proc/self/mountinfo").read_text().splitlines(),
            *socket.if_nameindex(),
            *set(self._runner.work.rglob("*")) - self._own_folders(),
            *Path("/run").rglob("*"),
        }


def _print_growth(before, after):
    for name in before:
        print(f"{name}: {before[name]:,} before the commands, {after[name]:,} after")


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--launches", type=int, default=500)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--commands", type=int, default=10_000, help="in one jail, 50 at a time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.launches < 1:
        parser.error("the kills are timed by the launches, so at least one is needed")
    runner = Lab(capture=False).runner()
    soak = Soak(runner, options.seed)
    soak.run(options.launches, options.kills)
    soak.problems += leaks_after(runner, options.commands, _print_growth)
    print(
        f"{options.launches} launches, median {statistics.median(soak.launch_seconds):.2f} s",
        f"{options.kills} kills with seed {options.seed}, {soak.kills_after_start} after start-up",
        f"{len(soak.problems)} failed or left something behind",
        *soak.problems,
        sep="\n",
    )
    return bool(soak.problems)


if __name__ == "__main__":
    sys.exit(main())
