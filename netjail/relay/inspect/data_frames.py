"""Joins a server's runs of HTTP/2 DATA frames, since h2 pays by the frame and not by the byte."""

from netjail.wire.http2 import FRAME_HEADER

MAX_JOINED_BYTES = 256 * 1024
_DATA = 0


class DataJoiner:
    """Judges nothing. Any other frame, and DATA with a flag, goes on unchanged and in order."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> bytearray:
        """The frames that are now whole."""
        pending, frames = self._pending, bytearray()
        pending += data
        at, run_stream, run_start = 0, None, 0
        while at + FRAME_HEADER.size <= len(pending):
            length_and_type, flags, stream = FRAME_HEADER.unpack_from(pending, at)
            length, kind = divmod(length_and_type, 256)
            if (end := at + FRAME_HEADER.size + length) > len(pending):
                break
            is_plain = kind == _DATA and not flags
            joined = len(frames) - run_start - FRAME_HEADER.size + length
            if is_plain and stream == run_stream and joined <= MAX_JOINED_BYTES:
                frames += pending[end - length : end]
                FRAME_HEADER.pack_into(frames, run_start, joined * 256 + _DATA, 0, stream)
            else:
                run_stream, run_start = stream if is_plain else None, len(frames)
                frames += pending[at:end]
            at = end
        del pending[:at]
        return frames
