"""Reads the names in git's index, as gitformat-index(5) lays it out."""

import struct
from collections.abc import Iterator
from contextlib import suppress

_HEADER = struct.Struct(">4sII")
_STATUS_BYTES = 40
_HASH_BYTES = (20, 32)  # the file does not say which
_ASSUME_VALID, _EXTENDED, _NAME_LENGTH = 0x8000, 0x4000, 0x0FFF
_SKIP_WORKTREE = 0x4000
_MAX_PATH_BYTES = 16 * 1024


def tracked_paths(index: bytes, under: tuple[bytes, ...]) -> list[tuple[bytes, bytes]]:
    """Each path that git compares with the work tree, after the file or folder that it lies under.

    An empty name stands for the top.
    Raises ValueError for an index of another kind. What is no index at all holds no paths.
    """
    if not index.startswith(b"DIRC") or len(index) < _HEADER.size:
        return []
    _, version, count = _HEADER.unpack_from(index)
    if version in (2, 3) and not any(name in index for name in under):
        return []  # the usual case, and a large index takes long to go through
    for hash_bytes in _HASH_BYTES if version in (2, 3, 4) else ():
        try:
            paths = [
                x for x, _ in _entries(index, version, count, hash_bytes) if x.startswith(under)
            ]
        except (ValueError, IndexError, struct.error):
            continue
        pairs = ((name, path) for path in paths for name in under)
        return [(x, path) for x, path in pairs if not x or (path + b"/").startswith(x + b"/")]
    raise ValueError("its index has an unknown format")


def staged_objects(index: bytes, under: tuple[bytes, ...] = (b"",)) -> dict[bytes, str]:
    """The object of each such path. An index that cannot be read has none."""
    for hash_bytes in _HASH_BYTES:
        with suppress(ValueError, IndexError, struct.error):
            _, version, count = _HEADER.unpack_from(index)
            if version in (2, 3) and not any(name in index for name in under):
                break
            entries = _entries(index, version, count, hash_bytes)
            return {path: name for path, name in entries if path.startswith(under)}
    return {}


def _entries(
    index: bytes, version: int, count: int, hash_bytes: int
) -> Iterator[tuple[bytes, str]]:
    at, path = _HEADER.size, b""
    for _ in range(count):
        start = at
        at += _STATUS_BYTES + hash_bytes
        flags, more_flags = struct.unpack_from(">HH", index, at)
        at += 4 if flags & _EXTENDED else 2
        kept = b""
        if version == 4:  # it says how much to take off the end of the previous path
            dropped = index[at] & 0x7F
            while index[at] & 0x80 and dropped <= len(path):
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            kept, at = path[: len(path) - dropped], at + 1
        end = index.index(b"\0", at)
        path = kept + index[at:end]
        if min(len(path), _NAME_LENGTH) != flags & _NAME_LENGTH or len(path) > _MAX_PATH_BYTES:
            raise ValueError
        at = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
        if not (flags & _ASSUME_VALID or (flags & _EXTENDED and more_flags & _SKIP_WORKTREE)):
            yield path, index[start + _STATUS_BYTES : start + _STATUS_BYTES + hash_bytes].hex()
