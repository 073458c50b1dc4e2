"""Reads a multipart form and JSON Lines, in the one plain form that no two servers split apart."""

import re

from netjail.services.reading import STEP_BYTES, Buffer, Pace, Unreadable
from netjail.services.strict_json import RAW_BYTES, Raw

MAX_PARTS = 8
MAX_LINES = 100_000  # twice what the API takes
_FORM_TYPE = re.compile(r'multipart/form-data; ?boundary=("?)([A-Za-z0-9_.+-]{1,70})\1')
_PART_HEAD = re.compile(
    rb'\r\ncontent-disposition: form-data; name="([a-z_\[\]]{1,40})"'
    rb'(?:; filename="[^"\\;\x00-\x1f]{0,255}")?'
    rb"\r\n(?:content-type: [a-z0-9.+/-]{1,100}\r\n)?\r\n",
    re.IGNORECASE,
)
_LINE_END = re.compile(rb"[\r\n]")


async def read_form(content_type: str, body: Buffer, pace: Pace) -> dict[str, memoryview]:
    """Each part's content, by its name in lower case."""
    if not (declared := _FORM_TYPE.fullmatch(content_type)):
        raise Unreadable("the body is not declared as a form; send it as multipart/form-data")
    body, mark = memoryview(body), b"--" + declared[2].encode()
    pattern, at = re.compile(re.escape(mark)), len(mark)
    parts: dict[str, memoryview] = {}
    if body[:at] != mark:
        raise _odd_form()
    while bytes(body[at : at + 5]) not in (b"--", b"--\r\n"):
        head = _PART_HEAD.match(body, at)
        if not head or len(parts) == MAX_PARTS or (name := head[1].decode().lower()) in parts:
            raise _odd_form()
        # Some servers take a boundary in mid-line, or after a bare line feed, so none may be there.
        end = await _find(pattern, body, at, pace)
        if end == len(body) or end - 2 < head.end() or bytes(body[end - 2 : end]) != b"\r\n":
            raise _odd_form()
        parts[name], at = body[head.end() : end - 2], end + len(mark)
    return parts


async def json_lines(data: memoryview, pace: Pace) -> list[Raw]:
    """Not yet parsed. A carriage return ends a line too, since it does for some servers."""
    lines: list[Raw] = []
    at = 0
    while at < len(data):
        end = await _find(_LINE_END, data, at, pace)
        if data[at] != ord("{"):
            raise Unreadable(f"line {len(lines) + 1} does not start with {{; put a request on each")
        if len(lines) == MAX_LINES:
            raise Unreadable(f"a batch may have {MAX_LINES:,} lines; send fewer")
        lines.append(Raw(data[at:end]))
        await pace(RAW_BYTES)
        at = end + (2 if bytes(data[end : end + 2]) == b"\r\n" else 1)
    return lines


async def _find(pattern: re.Pattern[bytes], data: memoryview, start: int, pace: Pace) -> int:
    """The data's length if it is not there. The windows overlap by more than a boundary."""
    for at in range(start, len(data), STEP_BYTES):
        if found := pattern.search(data, at, at + STEP_BYTES + 128):
            return found.start()
        await pace()
    return len(data)


def _odd_form() -> Unreadable:
    return Unreadable("servers could split this form in different ways; send it as the SDK does")
