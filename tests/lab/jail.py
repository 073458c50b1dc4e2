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
    whole_lines = path.read_text().split("\n")[:-1] if path.is_file() else []
    return [Event(json.loads(line)) for line in whole_lines]


def untangled(stderr: str) -> str:
    """Moves each line of netjail's in front of the line of the command's that it interrupted.

    netjail writes a line in one call, but curl writes an error a byte at a time.
    """
    whole_lines, interrupted = [], ""
    for line in stderr.splitlines(keepends=True):
        commands_part, prefix, message = line.partition("netjail: ")
        if prefix:
            whole_lines.append(prefix + message)
            interrupted += commands_part
        else:
            whole_lines.append(interrupted + line)
            interrupted = ""
    return "".join(whole_lines) + interrupted


@dataclass
class Result:
    returncode: int
    stdout: str | bytes
    stderr: str | bytes
    log: Path
    events: list[Event]

    def __post_init__(self) -> None:
        if isinstance(self.stderr, str):
            self.stderr = untangled(self.stderr)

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


@dataclass
class Started:
    """A jail that `netjail start` made. `options` are the runner's, for each later call too."""

    runner: Runner
    start: subprocess.CompletedProcess
    log: Path
    options: dict

    @property
    def id(self) -> str:
        assert self.start.returncode == 0, self.start.stderr
        return self.start.stdout.strip()

    @property
    def supervisor(self) -> int:
        rows = json.loads(self.runner.run([NETJAIL, "ps", "--json"], **self.options).stdout)
        return next(row["pid"] for row in rows if row["id"] == self.id)

    def popen(self, command: Command, **options) -> subprocess.Popen:
        words = [NETJAIL, "exec", self.id, "--", *arguments(command)]
        return self.runner.popen(words, **self.options | options)

    def run(self, command: Command, *, input=None, **options) -> subprocess.CompletedProcess:
        return finish(self.popen(command, **options), input)

    def stop(self, *flags: str) -> Result:
        done = self.runner.run([NETJAIL, "stop", self.id, *flags], **self.options)
        return Result(done.returncode, done.stdout, done.stderr, self.log, read_log(self.log))

    def close(self) -> None:
        is_running = not any(event.event == "exit" for event in read_log(self.log))
        if self.start.returncode == 0 and is_running:
            self.stop()


class Jail:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._started: list[Started] = []
        self._numbers = itertools.count(1)

    def netjail(self, *words: str | Path, **options) -> subprocess.CompletedProcess:
        """Any subcommand, with nothing added."""
        return self._runner.run([NETJAIL, *words], **options)

    def popen(self, command: Command, **options) -> Running:
        words, log, popen_options = self._words("run", **options)
        return Running(
            self._runner.popen([*words, "--", *arguments(command)], **popen_options), log
        )

    def start(self, **options) -> Started:
        words, log, popen_options = self._words("start", **options)
        shared = {
            key: popen_options[key] for key in popen_options.keys() & {"as_root", "env", "cwd"}
        }
        self._started.append(Started(self._runner, self._runner.run(words, **shared), log, shared))
        return self._started[-1]

    def close(self) -> None:
        for started in self._started:
            started.close()

    def run(self, command: Command, *, input=None, timeout: float = TIMEOUT, **options) -> Result:
        options.setdefault("text", not isinstance(input, bytes))
        return self.popen(command, **options).finish(input, timeout)

    def _words(
        self,
        subcommand: str,
        *,
        allow: Sequence[str] = (),
        policy: str | Path | None = None,
        options: Sequence[str | Path] = (),
        log: Path | None = None,
        netjail: Sequence[str] = (NETJAIL,),
        **popen_options,
    ) -> tuple[list, Path, dict]:
        """`policy` is YAML text or a file; `options` go to netjail."""
        number = next(self._numbers)
        log = log or self._runner.work / f"log-{number}.jsonl"
        if isinstance(policy, str):
            policy = self._runner.write(f"policy-{number}.yaml", policy)
        words = [*netjail, subcommand, "--log", log, *options]
        if policy is not None:
            words += ["--policy", policy]
        for rule in allow:
            words += ["--allow", rule]
        return words, log, popen_options
