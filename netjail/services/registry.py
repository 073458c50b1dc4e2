"""What package registries share: only downloads are open, and a file's age comes from its index.

A *page* is what an index says of one package.
"""

import hashlib
import math
import re
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from netjail.services.keys import Age, Names
from netjail.services.messages import Request, Response
from netjail.services.reading import MIB
from netjail.services.service import Action, Closed, Remembered, Rules, Service
from netjail.services.strict_json import Raw, read_json
from netjail.text import inert, inert_path

MAX_PAGE_BYTES = 100 * MIB
UNDATED = math.inf  # so it is never old enough
INDEX_FORM = r"https?://[A-Za-z0-9.-]+(?::[0-9]{1,5})?(?:/[A-Za-z0-9._~@+%-]+)*/?"
_MAX_ENTRY_BYTES = 256 * 1024
_MAX_DATES = 50_000
_MAX_REDIRECTS = 2_000
# Nothing at which a server could end the path, and so serve another file than was judged.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9._~@+!=,/-]{1,1024}")
_ESCAPE = re.compile("%(?:(23|25|26|3b|3f)|[0-9a-f]{2})", re.IGNORECASE)  # kept: # % & ; ?


class Place(NamedTuple):
    host: str
    target: str


class Registry(Service):
    keys: ClassVar = {
        "min_age": Age("Younger releases are taken out of the index, and their files refused."),
        "index": Names(
            "The index that lists this host's files.",
            example="https://mirror.example.com/simple/",
            form=INDEX_FORM,
        ),
    }
    page_type: ClassVar[str]  # the form of a page that has dates

    def __init__(self) -> None:
        self._dates: Remembered[bytes, float] = Remembered(_MAX_DATES)
        self._redirects: Remembered[bytes, tuple[str, float]] = Remembered(_MAX_REDIRECTS)

    async def judge(self, request: Request, rules: Rules) -> Action:
        if request.method not in ("GET", "HEAD"):
            raise Closed(inert(request.method), "only downloads are open; do this outside the jail")
        # A store of blobs names a file as it likes, so only the redirect says what this is.
        if known := self._redirects.get(_digest(place_of(request))):
            text, date = known
            if date <= cutoff(request, rules):
                return Action(text, on_head=partial(self._note_redirect, place_of(request), known))
        if not _PLAIN_PATH.fullmatch(unquote(request.path)):
            raise Closed("other", "no package has such a path; ask for an index or a file in it")
        return await self.judge_path(request, rules)

    @abstractmethod
    async def judge_path(self, request: Request, rules: Rules) -> Action:
        """For a GET or a HEAD."""

    @abstractmethod
    async def date_in(self, page: Place, response: Response, file: str) -> float | None:
        """None if the page does not list the file."""

    def note_date(self, page: Place, file: str, date: float) -> None:
        self._dates.put(_digest(page, file), date)

    async def download(
        self, request: Request, rules: Rules, name: str, file: str, pages: Iterable[Place]
    ) -> Action:
        """`file` is how `pages` would know it, and `name` how the log does."""
        text, date = f"download {inert_path(name)}", UNDATED
        if min_age(rules):
            date = await self._date_of(request, text, file, list(dict.fromkeys(pages)))
            if date == UNDATED:
                raise Closed(text, "its index gives it no date; use one that does, or no min_age")
            if date > cutoff(request, rules):
                hours = math.ceil((date - cutoff(request, rules)) / 3600)
                raise Closed(
                    text, f"it is younger than min_age; take an older one, or wait {hours}h"
                )
        return Action(text, on_head=partial(self._note_redirect, place_of(request), (text, date)))

    async def _date_of(self, request: Request, text: str, file: str, pages: list[Place]) -> float:
        for page in pages:
            if (date := self._dates.get(_digest(page, file))) is not None:
                return date
        status = ""
        for page in pages:  # as for a lock file, with which an installer reads no index
            host = None if page.host == request.host else page.host
            headers = {"accept": self.page_type}
            response = await request.fetch(page.target, MAX_PAGE_BYTES, headers, host)
            if response.status != 200:
                status = f" (one answered {response.status})"
            elif (date := await self.date_in(page, response, file)) is not None:
                self.note_date(page, file, date)
                return date
        raise Closed(
            text,
            f"min_age needs its date, and no index lists it{status}; "
            "give this host's rule the index that does, as index: URL",
        )

    def _note_redirect(self, asked: Place, known: tuple[str, float], response: Response) -> None:
        if response.status // 100 == 3 and (to := linked(asked, response.header("location"))):
            self._redirects.put(_digest(to), known)


def min_age(rules: Rules) -> int:
    """In seconds, or 0. That of an index holds for its files too, wherever they lie."""
    pages = (rules.at(f"{url.rstrip('/')}/a/") for url in rules.listed("index"))
    return max(each.age("min_age") for each in (rules, *pages))


def cutoff(request: Request, rules: Rules) -> float:
    """The latest date that is old enough."""
    return request.now - age if (age := min_age(rules)) else math.inf


def date_from(text: object) -> float:
    with suppress(ValueError, OverflowError):
        if isinstance(text, str) and len(text) < 64:
            date = datetime.fromisoformat(text)
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return UNDATED


def indexes(rules: Rules) -> list[Place]:
    """Each ends in a slash."""
    urls = map(urlsplit, rules.listed("index"))
    return [Place(str(url.hostname), f"{url.path.rstrip('/')}/") for url in urls]


def place_of(request: Request) -> Place:
    return Place(request.host, f"{request.path}?{request.query}".removesuffix("?"))


def linked(start: Place, link: object) -> Place | None:
    with suppress(ValueError):
        if isinstance(link, str) and 0 < len(link) < 8192:
            url = urlsplit(urljoin(f"https://{start.host}{start.target}", link))
            return Place(url.hostname or "", f"{url.path}?{url.query}".removesuffix("?"))
    return None


def spelt(file: Place | None) -> str:
    """Clients differ in what they percent-encode, but none changes a delimiter of the URL."""
    return _ESCAPE.sub(
        lambda x: x[0].upper() if x[1] else unquote(x[0], "latin-1"), "".join(file or ())
    )


async def entry_of(raw: object, response: Response) -> dict[str, Any]:
    """What a page says of one file. It is let go at once, so it is not counted as held."""

    async def pace(held: int = 0) -> None:
        await response.pace()

    await pace()
    if not isinstance(raw, Raw) or len(raw.data) > _MAX_ENTRY_BYTES:
        return {}
    return entry if isinstance(entry := await read_json(raw.data, pace), dict) else {}


def _digest(place: Place, file: str = "") -> bytes:
    """Of one size, however long a URL is."""
    return hashlib.blake2s(ascii([spelt(place), file]).encode()).digest()
