"""Has things looked at whenever their folders change, for as long as the jail runs."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from netjail.host.jail_handle import JailHandle
from netjail.linux import calls

MAX_COVERS = 1000  # each one is a mount that stays
_LOOK_SECONDS = 0.5  # inotify misses a renamed parent, and the user may have no instance left
_BUSY_PAUSE_SECONDS = 0.005


class Watcher(Protocol):
    def paths_to_watch(self) -> set[str]: ...

    def look(self, jail: JailHandle) -> None:
        """Cover what has lost its cover. Raises SetupError if that cannot be done."""


async def watch(watchers: Sequence[Watcher], jail: JailHandle) -> None:
    """Runs until it is cancelled."""
    paths = {path for watcher in watchers for path in watcher.paths_to_watch()}
    if not paths:
        return
    loop, stirred = asyncio.get_running_loop(), asyncio.Event()

    def on_change(changes: int) -> None:
        os.read(changes, 64 * 1024)
        stirred.set()

    with suppress(OSError):
        changes = calls.watch(paths)
        loop.add_reader(changes, on_change, changes)
    while True:
        started = loop.time()
        for watcher in watchers:
            watcher.look(jail)
        # A command that makes files without pause must not keep the relay from its work.
        await asyncio.sleep(max(_BUSY_PAUSE_SECONDS, 10 * (loop.time() - started)))
        with suppress(TimeoutError):
            await asyncio.wait_for(stirred.wait(), _LOOK_SECONDS)
        stirred.clear()
