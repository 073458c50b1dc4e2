"""What the API copies from the subprocess module: its arguments, and `run`'s way to a result."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from netjail.api.later_process import LaterProcess
    from netjail.api.run import Popen

Process: TypeAlias = "Popen | LaterProcess"
Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Command = Word | Sequence[Word]


class CompletedProcess(subprocess.CompletedProcess[Any]):
    def __init__(self, process: Process, stdout: Any, stderr: Any) -> None:
        super().__init__(process.args, process.returncode, stdout, stderr)
        self.events = process.events
        self.blocked = process.blocked


def run_to_end(
    start: Callable[..., Process],
    /,
    *,
    input: str | bytes | None = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **options: Any,
) -> CompletedProcess:
    piped = [] if input is None else ["stdin"]
    if capture_output:
        piped += ["stdout", "stderr"]
    if clashing := [name for name in piped if options.get(name) is not None]:
        raise ValueError(f"{clashing[0]} cannot be given together with input or capture_output")
    options.update(dict.fromkeys(piped, subprocess.PIPE))
    with start(**options) as process:
        try:
            done = CompletedProcess(process, *process.communicate(input, timeout))
        except BaseException:
            process.kill()
            process.wait()
            raise
    if check:
        done.check_returncode()
    return done


def words_of(args: Command, shell: bool, executable: Word | None) -> list[str]:
    given = [args] if isinstance(args, str | bytes | os.PathLike) else list(args)
    words = list(map(os.fsdecode, [executable or "/bin/sh", "-c", *given] if shell else given))
    if not words or any("\0" in word for word in words):
        raise ValueError("args must name a program and hold no NUL")
    return words


def environment_of(env: Mapping[Any, Any]) -> dict[str, str]:
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    if any(not name or "=" in name or "\0" in name + text for name, text in environment.items()):
        raise ValueError("env holds an illegal name or a NUL")
    return environment
