"""Cuts HTTP/2 into batches of whole frames, judging each by the size that it declares.

h2 would hold all 16 MiB of a frame before it looked at the size, and parse all that it is given.
"""

import struct

from netjail.wire import WireError
from netjail.wire.http import MAX_HEAD_BYTES

FRAME_HEADER = struct.Struct("!IBI")  # length and type, flags, stream (RFC 9113 4.1)
MAX_FRAME_BYTES = 16 * 1024  # netjail never announces more
_MAX_SETTINGS_BYTES = 32 * 6
_BATCH_FRAMES = 32
_BATCH_HEADS = 2
_SETTINGS = 4
_HEAD_FRAMES = (1, 5, 9)  # HEADERS, PUSH_PROMISE and CONTINUATION
_END_HEADERS = 4
_MAX_FRAMES_IN_A_HEAD = 64


def batch_size(buffer: bytes | bytearray) -> int:
    """How many leading bytes to parse next; 0 until a frame, or all of a head, has come."""
    at = size = frames = heads = 0
    while at + FRAME_HEADER.size <= len(buffer):
        length_and_type, flags, _ = FRAME_HEADER.unpack_from(buffer, at)
        length, kind = divmod(length_and_type, 256)
        if length > (_MAX_SETTINGS_BYTES if kind == _SETTINGS else MAX_FRAME_BYTES):
            raise WireError("a frame is too long")
        at += FRAME_HEADER.size + length
        frames += 1
        if at - size > MAX_HEAD_BYTES or frames > _BATCH_FRAMES + _MAX_FRAMES_IN_A_HEAD:
            raise WireError("a head is too long; the limit is 64 KiB")
        if at > len(buffer):
            break
        if kind in _HEAD_FRAMES and not flags & _END_HEADERS:
            continue
        size = at
        heads += kind in _HEAD_FRAMES
        if frames >= _BATCH_FRAMES or heads >= _BATCH_HEADS:
            break
    return size
