"""What makes the API's blocking calls fit for asyncio."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from netjail.api.subprocesses import CompletedProcess, Process, run_to_end
from netjail.audit.events import Event

_Result = TypeVar("_Result")


async def in_a_thread(work: Callable[[], _Result], on_cancel: Callable[[], None]) -> _Result:
    """If it is cancelled, it still waits for the work to end."""
    thread = ThreadPoolExecutor(1)  # the loop's own pool would let only a few run at once
    result = asyncio.get_running_loop().run_in_executor(thread, copy_context().run, work)
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.gather(result, return_exceptions=True)
        raise


async def run_in_a_thread(start: Callable[..., Process], **options: Any) -> CompletedProcess:
    """Cancelling kills the process."""
    started: Future[Process] = Future()

    def start_and_tell(**popen_options: Any) -> Process:
        started.set_result(start(**popen_options))
        return started.result()

    return await in_a_thread(
        lambda: run_to_end(start_and_tell, **options),
        on_cancel=lambda: started.add_done_callback(lambda _: started.result().kill()),
    )


def called_in_this_loop(callback: Callable[[Event], object]) -> Callable[[Event], object]:
    loop = asyncio.get_running_loop()

    async def call(event: Event) -> object:
        result = callback(event)
        return await result if inspect.isawaitable(result) else result

    return lambda event: asyncio.run_coroutine_threadsafe(call(event), loop).result()
