"""`run`, `run_async` and `Popen`: the subprocess module's, in a jail."""

import asyncio
import inspect
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from netjail.api.process import Command, Popen
from netjail.audit.events import Event


class CompletedProcess(subprocess.CompletedProcess[Any]):
    def __init__(self, process: Popen, stdout: Any, stderr: Any) -> None:
        super().__init__(process.args, process.returncode, stdout, stderr)
        self.events = process.events
        self.blocked = process.blocked


def run(args: Command, **options: Any) -> CompletedProcess:
    """Like `subprocess.run`, with `Popen`'s options too. A timeout ends the whole jail."""
    return _run(args, lambda process: None, **options)


async def run_async(
    args: Command, *, on_event: Callable[[Event], object] | None = None, **options: Any
) -> CompletedProcess:
    """`run` for asyncio. `on_event` is called in the loop. Cancelling ends the whole jail."""
    loop = asyncio.get_running_loop()
    if on_event:
        options["on_event"] = lambda event: asyncio.run_coroutine_threadsafe(
            _call(on_event, event), loop
        ).result()
    started: Future[Popen] = Future()
    thread = ThreadPoolExecutor(1)  # the loop's own pool would let only a few jails run at once
    result = loop.run_in_executor(thread, partial(_run, args, started.set_result, **options))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        started.add_done_callback(lambda _: started.result().kill())
        await asyncio.gather(result, return_exceptions=True)
        raise


async def _call(on_event: Callable[[Event], object], event: Event) -> None:
    if inspect.isawaitable(result := on_event(event)):
        await result


def _run(
    args: Command,
    on_start: Callable[[Popen], None],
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
    with Popen(args, **options) as process:
        on_start(process)
        try:
            done = CompletedProcess(process, *process.communicate(input, timeout))
        except BaseException:
            process.kill()
            process.wait()
            raise
    if check:
        done.check_returncode()
    return done
