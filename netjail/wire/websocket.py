"""Reads a WebSocket client's frames (RFC 6455 5), with no extension."""

from typing import NamedTuple

from netjail.wire import WireError

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
POLICY_VIOLATION = 1008
_FINAL = _MASKED = 0x80
_RESERVED = 0x70
_MAX_CONTROL_BYTES = 125


class FrameHead(NamedTuple):
    raw: bytes
    opcode: int
    is_final: bool
    size: int  # of the payload

    @property
    def is_control(self) -> bool:
        return self.opcode >= CLOSE

    def unmasked(self, data: bytes, offset: int) -> bytes:
        """For the part of the payload that starts at `offset`."""
        mask = (self.raw[-4:] * (len(data) // 4 + 2))[offset % 4 :][: len(data)]
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


def parse_head(buffer: bytes | bytearray, is_in_message: bool) -> FrameHead | None:
    """None if more bytes must come first."""
    if len(buffer) < 2:
        return None
    opcode, is_final, size = buffer[0] & 0x0F, bool(buffer[0] & _FINAL), buffer[1] & 0x7F
    if buffer[0] & _RESERVED or not buffer[1] & _MASKED:
        raise WireError("a WebSocket frame is compressed, or is not masked")
    if opcode in (CLOSE, PING, PONG):
        if not is_final or size > _MAX_CONTROL_BYTES:
            raise WireError("a WebSocket control frame is split or too long")
    elif opcode not in ((CONTINUATION,) if is_in_message else (TEXT, BINARY)):
        raise WireError("a WebSocket frame is of an unknown kind, or out of order")
    extra = {126: 2, 127: 8}.get(size, 0)
    if len(buffer) < 6 + extra:
        return None
    if extra:
        size = int.from_bytes(buffer[2 : 2 + extra])
    return FrameHead(bytes(buffer[: 6 + extra]), opcode, is_final, size)


def servers_frame(opcode: int, payload: bytes) -> bytes:
    size = len(payload)
    marker, extra = (size, 0) if size < 126 else (126, 2) if size < 65_536 else (127, 8)
    return bytes([_FINAL | opcode, marker]) + (size.to_bytes(extra) if extra else b"") + payload
