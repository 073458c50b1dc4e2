"""HTTP/2 frames by hand, for what the h2 library will not write or show."""

from typing import NamedTuple

from tests.integration.model.scenario import cut

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, PRIORITY, GOAWAY, CONTINUATION, UNKNOWN = 0, 1, 2, 7, 9, 0xEE
END_HEADERS, PADDED = 0x4, 0x8
HEADER_BYTES = 9


class Frame(NamedTuple):
    kind: int
    flags: int
    stream_id: int
    payload: bytes

    def __bytes__(self):
        header = len(self.payload).to_bytes(3) + bytes([self.kind, self.flags])
        return header + self.stream_id.to_bytes(4) + self.payload

    @property
    def content(self):
        if self.flags & PADDED:
            return self.payload[1 : len(self.payload) - self.payload[0]]
        return self.payload


def take_frames(buffer):
    """Removes the whole frames from the buffer."""
    while len(buffer) >= (end := HEADER_BYTES + int.from_bytes(buffer[:3])):
        payload = bytes(buffer[HEADER_BYTES:end])
        frame = Frame(buffer[3], buffer[4], int.from_bytes(buffer[5:HEADER_BYTES]), payload)
        del buffer[:end]
        yield frame


def reshaped(rng, frame):
    """The same meaning, with a head perhaps padded and spread over CONTINUATION frames."""
    if frame.kind != HEADERS or not frame.flags & END_HEADERS or rng.random() < 0.6:
        return bytes(frame)
    first, *rest = [*cut(rng, frame.payload, rng.randint(0, 2)), b""]
    padding = rng.randint(0, 20)
    padded = bytes([padding]) + first + bytes(padding)
    frames = [Frame(HEADERS, frame.flags & ~END_HEADERS | PADDED, frame.stream_id, padded)]
    frames += [Frame(CONTINUATION, 0, frame.stream_id, piece) for piece in rest]
    frames[-1] = frames[-1]._replace(flags=END_HEADERS)
    return b"".join(map(bytes, frames))
