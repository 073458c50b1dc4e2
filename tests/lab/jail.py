"""Running commands under the real `netjail`, and reading its log."""

import itertools
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .processes import TIMEOUT, Command, Runner, arguments, finish
from .programs import NETJAIL


class Event(dict):
    """One line of the log, with its fields as attributes too."""

    def __getattr__(self, field: str):
        try:
            return self[field]
        except KeyError:
            raise AttributeError(f"no {field!r} in {self}") from None


def read_log(path: Path) -> list[Event]:
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [Event(json.loads(line)) for line in whole_lines]


@dataclass
class Result:
    returncode: int
    stdout: str | bytes
    stderr: str | bytes
    log: Path
    events: list[Event]

    def select(self, **fields) -> list[Event]:
        return [event for event in self.events if fields.items() <= event.items()]

    @property
    def allowed(self) -> list[Event]:
        return self.select(event="decision", verdict="allow")

    @property
    def blocked(self) -> list[Event]:
        return self.select(event="decision", verdict="block")

    def refusals(self, **fields) -> int:
        """How many refusals have these fields, folded repeats included."""
        events = self.select(event="decision", verdict="block", **fields)
        return sum(event.get("count") or 1 for event in events)

    @property
    def messages(self) -> list[str]:
        """netjail's own lines on standard error."""
        return [line for line in self.stderr.splitlines() if line.startswith("netjail:")]


@dataclass
class Running:
    process: subprocess.Popen
    log: Path

    @property
    def events(self) -> list[Event]:
        return read_log(self.log)

    def finish(self, input=None, timeout: float = TIMEOUT) -> Result:
        done = finish(self.process, input, timeout)
        return Result(done.returncode, done.stdout, done.stderr, self.log, self.events)


class Jail:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._numbers = itertools.count(1)

    def netjail(self, *words: str | Path, **options) -> subprocess.CompletedProcess:
        """Any subcommand, with nothing added."""
        return self._runner.run([NETJAIL, *words], **options)

    def popen(
        self,
        command: Command,
        *,
        allow: Sequence[str] = (),
        policy: str | Path | None = None,
        options: Sequence[str | Path] = (),
        log: Path | None = None,
        **popen_options,
    ) -> Running:
        """`policy` is YAML text or a file; `options` go to `netjail run`."""
        number = next(self._numbers)
        log = log or self._runner.work / f"log-{number}.jsonl"
        if isinstance(policy, str):
            policy = self._runner.write(f"policy-{number}.yaml", policy)
        words = [NETJAIL, "run", "--log", log, *options]
        if policy is not None:
            words += ["--policy", policy]
        for rule in allow:
            words += ["--allow", rule]
        process = self._runner.popen([*words, "--", *arguments(command)], **popen_options)
        return Running(process, log)

    def run(self, command: Command, *, input=None, timeout: float = TIMEOUT, **options) -> Result:
        options.setdefault("text", not isinstance(input, bytes))
        return self.popen(command, **options).finish(input, timeout)
