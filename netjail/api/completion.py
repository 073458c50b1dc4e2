"""From starting a command to its result, as `subprocess.run` does it."""

import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from netjail.api.later_process import LaterProcess
    from netjail.api.process import Popen

Process: TypeAlias = "Popen | LaterProcess"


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
