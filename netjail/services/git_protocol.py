"""What a git client sends over HTTP, and the answers that it prints. See gitprotocol-pack(5)."""

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from netjail.services.reading import MIB, Buffer, Pace, Unreadable
from netjail.wire.http import Answer

MAX_COMMAND_BYTES = MIB
FLUSH = b"0000"
_PACK = b"PACK"
_MAX_LINE_BYTES = 65520
_MAX_REASON_LENGTH = 800
_BAND_BYTES = 995  # what the smaller of the two side-bands takes
_LINES_PER_STEP = 256
_LENGTH = re.compile(rb"[0-9a-f]{4}")
_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_SHALLOW = re.compile(rb"shallow %b\n?" % _ID)
_COMMAND = re.compile(rb"%b (%b) ([^\0\n]{1,1024})(?:\0([ -~]*))?\n?" % (_ID, _ID))
_LISTED_REFS = re.compile(rb"(?:%b\t[^\0- ]{1,1024}\n){1,%d}" % (_ID, _LINES_PER_STEP))
_SIGNED = re.compile(rb"push-cert\0")
_FETCH_COMMAND = re.compile(rb"command=(?:ls-refs|fetch|object-info|bundle-uri)\n?")
# git-check-ref-format(1). A server without that check could read agent/../main as main.
_NOT_IN_A_REF = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|$)|[/.]$")

Start = Callable[[int], Awaitable[bytes]]


class Command(NamedTuple):
    ref: str
    deletes: bool


class Push(NamedTuple):
    commands: list[Command]
    capabilities: frozenset[str]
    has_options: bool

    def refusal(self, message: str) -> Answer:
        """Rejects each ref as a hook would, so that git prints the reason beside it."""
        if not self.capabilities & {"report-status", "report-status-v2"}:
            return Answer.of_text(403, f"{message}\n")  # it would take a 200 for success
        lines = ["unpack ok", *(f"ng {x.ref} {_one_line(message)}" for x in self.commands)]
        report = b"".join(pkt_line(f"{line}\n".encode()) for line in lines) + FLUSH
        if self.capabilities & {"side-band", "side-band-64k"}:
            report = b"".join(_in_band(report)) + FLUSH
        return Answer(200, "application/x-git-receive-pack-result", report)


def is_valid_ref(ref: str) -> bool:
    return ref.isprintable() and not _NOT_IN_A_REF.search(ref)


async def read_push(start: Start, pace: Pace) -> Push:
    """The commands before the pack. `start` gives the body's first bytes, as `Request.start`."""
    data, at = b"", 0

    async def take(size: int) -> bytes:
        nonlocal data, at
        if at + size > MAX_COMMAND_BYTES:
            raise Unreadable("the list of refs is longer than 1 MiB; push fewer at once")
        if at + size > len(data):  # doubled, since each call copies from the start
            data = await start(min(max(at + size, 2 * len(data)), MAX_COMMAND_BYTES))
        at += size  # past the end of a body that is cut short, no length can be read
        return data[at - size : at]

    commands: list[Command] = []
    capabilities: list[str] = []
    while (head := await take(4)) != FLUSH:
        await pace()
        line = await take(_length(head) - 4)
        if not commands and _SHALLOW.fullmatch(line):
            continue
        if _SIGNED.match(line):
            raise Unreadable("the refs are inside a certificate; push with --no-signed")
        if not (found := _COMMAND.fullmatch(line)) or (commands and found[3] is not None):
            raise _damaged()
        ref = found[2].decode(errors="surrogateescape")
        if not is_valid_ref(ref):
            raise Unreadable("a ref's name is not valid; see git check-ref-format")
        capabilities += (found[3] or b"").decode().split()
        commands.append(Command(ref, deletes=not found[1].strip(b"0")))
    following = (await start(at + len(_PACK)))[at:]
    # git sends a lone flush before a large push, to learn whether it must log in.
    if following and not commands:
        raise _damaged()
    # Servers differ over which capability announces options, but all look for them here.
    return Push(commands, frozenset(capabilities), has_options=following not in (b"", _PACK))


async def check_fetch(body: Buffer, pace: Pace) -> None:
    """Nothing but pkt-lines, so that no other endpoint could take the body for its own."""
    at = count = 0
    while at < len(body):
        if (count := count + 1) % _LINES_PER_STEP == 0:
            await pace()
        head = bytes(body[at : at + 4])
        end = at + (4 if head in (FLUSH, b"0001") else _length(head))
        if end > len(body):
            raise _damaged()
        line = bytes(body[at + 4 : end])
        if line.startswith(b"command=") and not _FETCH_COMMAND.fullmatch(line):
            raise Unreadable("its command is not known to only read; set protocol.version to 0")
        at = end


async def lists_refs(body: Buffer, pace: Pace) -> bool:
    """Whether it is `info/refs` as a server of plain files has it. See gitprotocol-http(5)."""
    at = 0
    while found := _LISTED_REFS.match(body, at):
        await pace()
        at = found.end()
    return at == len(body)


def fetch_error(message: str) -> Answer:
    line = pkt_line(f"ERR {_one_line(message)}\n".encode())
    return Answer(200, "application/x-git-upload-pack-result", line)


def push_error(message: str) -> Answer:
    """For a push whose refs are not known. Band 3 is fatal, and with no bands it is no report."""
    line = pkt_line(f"\3{_one_line(message)}\n".encode())
    return Answer(200, "application/x-git-receive-pack-result", line + FLUSH)


def pkt_line(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


def _length(head: bytes) -> int:
    if not _LENGTH.fullmatch(head) or not 4 < int(head, 16) <= _MAX_LINE_BYTES:
        raise _damaged()
    return int(head, 16)


def _in_band(data: bytes) -> Iterator[bytes]:
    for at in range(0, len(data), _BAND_BYTES):
        yield pkt_line(b"\1" + data[at : at + _BAND_BYTES])


def _one_line(message: str) -> str:
    return " ".join(message.split())[:_MAX_REASON_LENGTH]


def _damaged() -> Unreadable:
    return Unreadable("the body does not follow git's protocol; send it with a git client")
