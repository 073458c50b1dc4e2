"""Mounts the layers that the policy's `files` come to."""

import os
import stat
from contextlib import ExitStack, suppress

from netjail.jail.messages import Access, Layer
from netjail.linux import calls, trees
from netjail.linux.mounts import (
    TextCovers,
    copy_owner_and_mode,
    make_file,
    make_folders,
    text_covers,
)
from netjail.linux.trees import held, open_exactly


def set_up(layers: list[Layer]) -> None:
    # What the host mounts later would arrive writable and uncovered.
    calls.mount("", "/", flags=calls.MS_REC | calls.MS_PRIVATE)
    with ExitStack() as stack:
        # Every tree is taken before the first is attached, which may hide it or make it read-only.
        made: dict[Layer, int] = {}
        with text_covers() as covers:
            for layer in layers:
                # A missing path is under a cover. If it has just gone, the supervisor will see.
                if layer.path != "/" and os.path.lexists(layer.path):
                    made[layer] = stack.enter_context(held(_tree_for(layer, covers)))
        if Layer("/", Access.READ_ONLY) in layers:
            _make_root_read_only()
        for layer, tree in made.items():
            _attach(tree, layer.path)
        for layer, tree in made.items():
            if layer.access == Access.HIDE:  # only now: inner layers needed places to lie on
                trees.make_top_read_only(tree)


def _tree_for(layer: Layer, covers: TextCovers) -> int:
    with held(open_exactly(layer.path)) as source:
        if layer.access in (Access.OWN, Access.HIDE):
            return _likeness(os.fstat(source), layer.text, covers)
        tree = trees.copy_of(source)
    if layer.access == Access.READ_ONLY:
        trees.make_all_read_only(tree)
    return tree


def _likeness(original: os.stat_result, text: str, covers: TextCovers) -> int:
    if stat.S_ISDIR(original.st_mode):
        tree = trees.empty_folder()
    else:
        with held(os.open(covers.make(text), os.O_PATH)) as file:
            tree = trees.copy_of(file)
    copy_owner_and_mode(original, f"/proc/self/fd/{tree}")
    return tree


def _make_root_read_only() -> None:
    with held(open_exactly("/")) as root:
        trees.make_all_read_only(root)
    with suppress(FileNotFoundError), held(os.open("/run", os.O_PATH)) as own_run:
        trees.make_top_writable(own_run)


def _attach(tree: int, path: str) -> None:
    if not os.path.lexists(path):  # it lies in a hidden folder, or in the jail's own /tmp
        make = make_folders if stat.S_ISDIR(os.fstat(tree).st_mode) else make_file
        make(path)
    with held(open_exactly(path)) as target:
        trees.attach(tree, target)
