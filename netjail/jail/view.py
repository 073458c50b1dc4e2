"""The jail's view of the files, and the one engine that mounts in it.

The jail's root is a copy of the host's whole tree, which lies on top of the original. The original
is the *backstage*: no path in the jail leads there, but it is part of the jail's mount namespace.

- What is shown is copied from the backstage, and what covers comes from a *store* there.
- A *pin* is a mount in the backstage. The kernel renames or removes no name that has a mount
  anywhere in the caller's namespace, so a pin holds a name in place and changes nothing else.

A ceiling's layers come first. What the policy shows is then copied from that view, and not from the
backstage. No mount is ever made writable, so the policy cannot give more than the ceiling does.

Init makes the view, and the keeper mends it. Every path here is real.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from netjail.jail.messages import Access, Guard, Layer, Role
from netjail.linux import calls, trees
from netjail.linux.mounts import is_within, moved
from netjail.linux.overlays import overlay
from netjail.linux.paths import (
    Found,
    Seen,
    ancestors,
    held,
    open_exactly,
    open_near,
    up_to_a_file,
    walk,
)
from netjail.linux.system_files import id_ranges

# Any folder of the backstage would do, and nothing is ever shown from this one.
_COVERS = "/proc/sys"
_OWN = f"{_COVERS}/own"  # all that the jail can write in memory, so that it has one limit
_CEILING = "ceiling"  # among the covers


class View:
    def __init__(
        self, root: int, backstage: int, here: int, start: str, namespace: int | None = None
    ) -> None:
        """`here` is the working folder `start`, backstage, since a folder above it may be closed.

        `namespace` is theirs, if this process is not in it yet.
        """
        self.root, self.backstage, self.here = root, backstage, here
        self._start, self._namespace = start, namespace
        self.covers = open_exactly(_COVERS, backstage)
        self._own = open_exactly(_OWN, backstage)
        self._devices = os.fstat(self.covers).st_dev, os.fstat(self._own).st_dev
        self._covers_made: dict[tuple[str, str, bool], str] = {}
        self._own_folders: dict[str, str] = {}  # with their names in the store
        self._stored: dict[str, str] = {}  # with their sources
        self._unsealed: list[int] = []
        self._ceiling: int | None = None

    @classmethod
    def make(cls) -> "View":
        """In a new mount namespace. Absolute paths then lead into the view."""
        start, here, backstage = os.getcwd(), os.open(".", os.O_PATH), open_exactly("/")
        root = trees.copy_of(backstage)
        for store in _COVERS, _OWN:
            with held(trees.empty_folder()) as tree, held(open_exactly(store)) as place:
                if store == _COVERS:
                    os.mkdir(os.path.basename(_OWN), dir_fd=tree)
                trees.attach(tree, place)
        trees.attach(root, backstage)
        os.chroot(f"/proc/self/fd/{root}")
        return cls(root, backstage, here, start)

    def enter_namespace(self) -> None:
        """Only there can we mount. We cannot go back, but the host's root gives its view."""
        if self._namespace is None:
            return
        with held(open_exactly("/")) as own_root:
            try:
                calls.enter_namespace(self._namespace, calls.CLONE_NEWNS)
            except PermissionError as error:  # we have the capability, so it is a filter
                cause = f"{error.strerror}; allow setns in the seccomp filter round netjail"
                raise OSError(errno.ENOSYS, cause) from None
            os.fchdir(own_root)
            os.chroot(".")
        self._namespace = None

    def open(self, path: str) -> int:
        return open_exactly(path, self.root)

    def open_unsteered(self, path: str) -> int:
        """A link in the jail's own memory does not count, since the jail can make any."""
        with held(self.open(path)) as place:
            status = os.fstat(place)
            if stat.S_ISLNK(status.st_mode) and status.st_dev == os.fstat(self._own).st_dev:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            return os.dup(place)

    def open_hosts(self, path: str) -> int:
        """What a program outside would find there, on a way that the jail may not see."""
        try:
            return self._source(path)
        except PermissionError:  # as on the way to a working folder beneath a closed one
            return self.open(path)

    def is_the_hosts(self, place: int) -> bool:
        return os.fstat(place).st_dev not in self._devices

    def gives_more(self, place: int, access: Access) -> bool:
        """Whether the jail has more there than this access."""
        is_enough = access == Access.READ_ONLY and trees.is_read_only(place)
        return self.is_the_hosts(place) and not is_enough

    # ---- Layers ----

    def add(self, layer: Layer) -> None:
        """A path that has just gone is passed over: nothing is shown, and the watcher sees it."""
        if layer.path == "/":
            trees.make_read_only(self.root)
            return
        # Another jail with this home goes by the same names.
        for top, stored in self._stored.items():
            for folder in (x for x in ancestors(layer.path) if x.startswith(f"{top}/")):
                self._pin(self._source, moved(folder, top, stored))
        if layer.source:
            with held(self._stored_tree(layer)) as tree:
                self.attach(tree, layer.path)
            return
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            held(self._source(layer.path)) as source,
        ):
            like = os.fstat(source)
            if stat.S_ISLNK(like.st_mode):
                raise OSError(errno.ELOOP, "it has just become a symbolic link", layer.path)
            with held(self._tree_for(layer, source, like)) as tree:
                self.attach(tree, layer.path)

    @contextmanager
    def as_ceiling(self) -> Iterator[None]:
        """The layers that are added meanwhile show only what the view shows now."""
        self.seal()
        os.mkdir(_CEILING, dir_fd=self.covers)
        with (
            held(trees.copy_of(self.root)) as self._ceiling,
            held(open_exactly(_CEILING, self.covers)) as slot,
        ):
            trees.attach(self._ceiling, slot)  # older kernels copy only from what is attached
            yield
            calls.unmount(f"/proc/self/fd/{self._ceiling}")
        self._ceiling = None

    def seal(self) -> None:
        """Make the hidden folders read-only. Until now, inner layers made places to lie on."""
        for descriptor in self._unsealed:
            with held(descriptor):
                trees.make_read_only(descriptor, is_recursive=False)
        self._unsealed.clear()

    def attach(self, tree: int, path: str) -> None:
        with held(self.place(path, stat.S_ISDIR(os.fstat(tree).st_mode))) as target:
            trees.attach(tree, target)

    def place(self, path: str, is_folder: bool = True) -> int:
        """It is made if it is missing, but never among the host's files."""
        try:
            return self.open(path)
        except FileNotFoundError:
            folder, name = os.path.split(path)
            with held(self.place(folder)) as parent:
                if self.is_the_hosts(parent):
                    raise
                make_name(parent, name, is_folder)
        return self.open(path)

    def add_to_way(self, path: str, target: str = "") -> None:
        """A link is made anew. A mount in its place would be a way round what covers its target."""
        with suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
            if not target:
                os.close(self.place(path))
                return
            with held(self.place(os.path.dirname(path))) as parent:
                if not self.is_the_hosts(parent):
                    os.symlink(target, os.path.basename(path), dir_fd=parent)

    def _source(self, path: str) -> int:
        return open_near(path, self._start, self.backstage, self.here)

    def _stored_tree(self, layer: Layer) -> int:
        self._stored[layer.path] = layer.source
        with ExitStack() as stack:
            folders = []
            for path in layer.source, *((*layer.overlay, layer.path) if layer.overlay else ()):
                folders.append(self._source(f"{path}/."))
                stack.callback(os.close, folders[-1])
            if layer.overlay:
                upper, mask, work, lower = folders
                return overlay(upper, work, mask, lower, layer.shared)
            is_read_only = layer.access == Access.READ_ONLY
            return self.cover_for(layer, folders[0]) if is_read_only else trees.copy_of(folders[0])

    def _tree_for(self, layer: Layer, source: int, like: os.stat_result) -> int:
        if layer.access == Access.OWN:
            name = self._own_folders[layer.path] = make_likeness(self._own, like)
            return self._copy_from(self._own, name)
        if layer.access == Access.HIDE and stat.S_ISDIR(like.st_mode):
            tree = self._copy_from(self.covers, make_likeness(self.covers, like))
            self._unsealed.append(os.dup(tree))
            return tree
        if layer.access == Access.HIDE:
            return self.cover_for(layer, source)
        is_nested = self._ceiling is not None
        with held(
            open_exactly(layer.path, self._ceiling) if is_nested else os.dup(source)
        ) as shown:
            return self.cover_for(layer, shown) if layer.access else trees.copy_of(shown)

    # ---- Covers ----

    def cover(self, layer: Layer, place: int) -> None:
        """It is made from what the jail sees there, so it cannot show more than that."""
        self.enter_namespace()
        with held(self.cover_for(layer, place)) as tree:
            trees.attach(tree, place)

    def cover_for(self, layer: Layer, place: int) -> int:
        if layer.access == Access.HIDE:
            like = os.fstat(place)
            key = layer.path, layer.text, stat.S_ISDIR(like.st_mode)
            if key not in self._covers_made:  # or each save from outside would leave one behind
                self._covers_made[key] = make_likeness(self.covers, like, layer.text)
            tree = self._copy_from(self.covers, self._covers_made[key])
        else:
            tree = trees.copy_of(place)
        trees.make_read_only(tree)
        return tree

    def put_own(self, path: str, text: str = "") -> None:
        """An empty folder or a file of the jail's own, in place of what is there."""
        with held(self.open(path)) as place:
            like = os.fstat(place)
            name = make_likeness(self._own, like if stat.S_ISDIR(like.st_mode) else None, text)
            with held(self._copy_from(self._own, name)) as tree:
                if trees.is_read_only(place):
                    self._unsealed.append(os.dup(tree))
                trees.attach(tree, place)

    def pin(self, path: str) -> None:
        self._pin(self._source, path)
        for top, name in self._own_folders.items():  # the way to a workspace may lead through one
            if is_within(os.path.dirname(path), top):
                self._pin(partial(open_exactly, root=self._own), moved(path, top, name))
        for top, source in self._stored.items():
            if is_within(os.path.dirname(path), top):
                self._pin(self._source, moved(path, top, source))

    def _pin(self, opener: Callable[[str], int], path: str) -> None:
        # A name that cannot be reached there is beyond the jail's reach too.
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            held(opener(os.path.dirname(path))) as folder,
            held(open_exactly(os.path.basename(path), folder)) as place,
        ):
            if trees.mount_id(place) == trees.mount_id(folder):
                self.enter_namespace()
                with held(trees.copy_of(place)) as tree:
                    trees.attach(tree, place)

    def close(self) -> None:
        for descriptor in self.root, self.backstage, self.here, self.covers, self._own:
            os.close(descriptor)

    @staticmethod
    def _copy_from(store: int, name: str) -> int:
        with held(open_exactly(name, store)) as source:
            return trees.copy_of(source)


def follow(guard: Guard, look: Callable[[str], Seen]) -> Found:
    """What is spared is no part of the way, and such an end counts as missing."""

    def is_spared(path: str) -> bool:
        return path in guard.spared or is_within(path, "/proc")

    def look_unless_spared(path: str) -> Seen:
        return Seen() if is_spared(path) else look(path)

    found = walk(guard.path, look_unless_spared)
    if guard.access == Access.READ_ONLY and guard.role == Role.PROTECTED:
        found = up_to_a_file(found, look_unless_spared)
    # As openat2 says of such a link: it leads each program to another file.
    error = errno.ELOOP if "/proc" in found.way else found.error
    return found._replace(way=[stop for stop in found.way if not is_spared(stop)], error=error)


def make_name(folder: int, name: str, is_folder: bool, mode: int = 0o755) -> None:
    if is_folder:
        os.mkdir(name, mode, dir_fd=folder)
    else:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL, mode & 0o644, dir_fd=folder))


def make_likeness(store: int, like: os.stat_result | None, text: str = "") -> str:
    """Returns the name of a new folder or file. With nothing to be like, it is a readable file."""
    name = os.urandom(8).hex()
    make_name(store, name, bool(like and stat.S_ISDIR(like.st_mode)))
    if text and not (like and stat.S_ISDIR(like.st_mode)):
        with open(os.open(name, os.O_WRONLY, dir_fd=store), "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
    if like:
        copy_owner_and_mode(like, name, store)
    return name


def copy_owner_and_mode(like: os.stat_result, name: str, folder: int) -> None:
    os.chmod(name, stat.S_IMODE(like.st_mode), dir_fd=folder)
    if os.geteuid() == 0 and _is_mapped(like.st_uid, "uid") and _is_mapped(like.st_gid, "gid"):
        os.chown(name, like.st_uid, like.st_gid, dir_fd=folder)


def _is_mapped(number: int, kind: str) -> bool:
    return any(number in ids for ids in id_ranges(kind))
