"""Covers paths in a jail that is already running. The keeper does it: init has no rights left.

Each cover is made from what the jail sees there, so none can show it more than it had.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from netjail.jail.messages import Access, Layer
from netjail.linux import calls, trees
from netjail.linux.steps import step
from netjail.linux.trees import held, open_exactly


def cover(layers: list[Layer], mount_namespace: int) -> None:
    with step("cover it again"), held(mount_namespace), held(open_exactly("/")) as own_root:
        with _naming_a_filtered_call("setns"):
            calls.enter_namespace(mount_namespace, calls.CLONE_NEWNS)
        try:
            for layer in layers:
                with suppress(FileNotFoundError, NotADirectoryError):  # the jail does not see it
                    _cover(Layer(*layer))
        finally:
            _see_from(own_root)


def _cover(layer: Layer) -> None:
    with held(open_exactly(layer.path)) as target, held(_tree_for(layer, target)) as tree:
        if layer.access != Access.WRITE:
            trees.make_all_read_only(tree)
        trees.attach(tree, target)


def _tree_for(layer: Layer, target: int) -> int:
    if layer.access != Access.HIDE:
        return trees.copy_of(target)
    if stat.S_ISDIR(os.fstat(target).st_mode):
        return trees.empty_folder()
    with held(os.open(os.devnull, os.O_PATH)) as nothing:
        return trees.copy_of(nothing)


def _see_from(root: int) -> None:
    """We have no right to go back to the host's mount namespace, but its root gives its view."""
    os.fchdir(root)
    with _naming_a_filtered_call("chroot"):
        os.chroot(".")


@contextmanager
def _naming_a_filtered_call(name: str) -> Iterator[None]:
    """The keeper has the capabilities, so only a container's or a unit's filter refuses these."""
    try:
        yield
    except PermissionError as error:
        cause = f"{error.strerror}; allow {name} in the seccomp filter round netjail"
        raise OSError(error.errno, cause) from None
