"""Writes HTTP/1 messages, and reads them as leniently as a careless peer would."""

from asyncio import IncompleteReadError

UNREADABLE = (IncompleteReadError, ValueError)


def head(first_line, fields):
    lines = [first_line, *(f"{name}: {value}" for name, value in fields), "", ""]
    return "\r\n".join(lines).encode()


def chunked(pieces, trailers=(), size_line=b"%x\r\n"):
    chunks = b"".join(size_line % len(piece) + piece + b"\r\n" for piece in pieces)
    return chunks + head("0", trailers)


def badly_chunked(rng, pieces):
    size_line = rng.choice([b"%x\n", b"0x%x\r\n", b"+%x\r\n", b" %x\r\n", b"zz%x\r\n"])
    return chunked(pieces, size_line=size_line)


async def read_head(reader):
    """The first line's words, and the fields."""
    while not (first_line := await _read_line(reader)):
        pass
    return first_line.split(" ", 2), await _read_fields(reader)


async def read_body(reader, fields):
    """The body and the trailers. A length wins over chunks, which is what a smuggler hopes for."""
    framing = dict(fields)
    if "content-length" in framing or "transfer-encoding" not in framing:
        return await reader.readexactly(int(framing.get("content-length", 0))), []
    body = b""
    while size := int((await _read_line(reader)).partition(";")[0], 16):
        body += await reader.readexactly(size)
        await _read_line(reader)
    return body, await _read_fields(reader)


async def _read_fields(reader):
    fields = []
    while line := await _read_line(reader):
        name, _, value = line.partition(":")
        fields.append((name.lower(), value.strip()))
    return fields


async def _read_line(reader):
    return (await reader.readuntil(b"\n")).decode("latin-1").rstrip("\r\n")
