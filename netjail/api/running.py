"""`run` and `run_async`: the subprocess module's, in a jail of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from netjail.api.arguments import Command
from netjail.api.completion import CompletedProcess, run_to_end
from netjail.api.in_a_loop import called_in_this_loop, run_in_a_thread
from netjail.api.process import Popen
from netjail.audit.events import Event


def run(args: Command, **options: Any) -> CompletedProcess:
    """Like `subprocess.run`, with `Popen`'s options too. A timeout ends the whole jail."""
    return run_to_end(partial(Popen, args), **options)


async def run_async(
    args: Command,
    *,
    on_event: Callable[[Event], object] | None = None,
    on_ask: Callable[[Event], object] | None = None,
    **options: Any,
) -> CompletedProcess:
    """`run` for asyncio. The callbacks are called in the loop. Cancelling ends the whole jail."""
    if on_ask:
        options["on_ask"] = called_in_this_loop(on_ask)
    if on_event:
        options["on_event"] = called_in_this_loop(on_event)
    return await run_in_a_thread(partial(Popen, args), **options)
