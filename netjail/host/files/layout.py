"""What access the jail has at each path. No I/O: every path here is absolute and has no links."""

from posixpath import dirname

from netjail.jail.messages import Access
from netjail.linux.mounts import is_within, moved

SHOWN = (Access.WRITE, Access.READ_ONLY)  # the jail sees the host's own files there


class Layout:
    def __init__(self) -> None:
        self.listed: dict[str, Access] = {}
        self._writable_aliases: list[tuple[str, str]] = []

    def add(self, path: str, access: Access) -> None:
        """Of two entries for one path, the stricter wins."""
        self.listed[path] = max(access, self.listed.get(path, access))

    def add_writable_alias(self, part: str, alias: str) -> None:
        self._writable_aliases.append((part, alias))

    def access_at(self, path: str) -> Access:
        while path not in self.listed and path != "/":
            path = dirname(path)
        return self.listed.get(path, Access.WRITE)

    def around(self, path: str) -> Access:
        """What the access would be with no entry for this very path."""
        return Access.WRITE if path == "/" else self.access_at(dirname(path))

    def is_writable_somehow(self, path: str) -> bool:
        """Under this name, or through a mount that shows it in a writable folder."""
        names = [
            moved(path, alias, part)
            for part, alias in self._writable_aliases
            if is_within(path, alias)
        ]
        return any(self.access_at(name) == Access.WRITE for name in (path, *names))

    def openings(self) -> list[str]:
        """The entries that give the jail more than it has around them."""
        return [path for path, access in self.listed.items() if access < self.around(path)]

    def needs_cover(self, path: str, access: Access) -> bool:
        """Whether the jail would otherwise have more than this at the path."""
        return self.around(path) in SHOWN and self.around(path) < access
