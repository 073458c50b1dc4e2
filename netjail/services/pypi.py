"""A Python package index, for downloads only: the simple API of PEPs 503, 658, 691 and 700."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

from netjail.services.messages import Request, Response
from netjail.services.reading import Buffer
from netjail.services.registry import (
    MAX_PAGE_BYTES,
    UNDATED,
    Place,
    Registry,
    cutoff,
    date_from,
    entry_of,
    indexes,
    linked,
    min_age,
    place_of,
    spelt,
)
from netjail.services.service import Action, Closed, Pieces, Remembered, Rules
from netjail.services.strict_json import write_json
from netjail.text import inert

ARCHIVES = (".whl", ".tar.gz", ".zip", ".tar.bz2")
METADATA = ".metadata"
_USUAL_BASES = ("/simple/", "/+simple/")
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_JSON_TYPE = re.compile(r"application/vnd\.pypi\.simple\.(?:v1|latest)\+json")
_MAX_READINGS = 3
_MAX_PAGES = 2_000
_NO_DATES = "min_age needs upload times, and this index gives none; use one that has PEP 700's"


class Pypi(Registry):
    page_type = "application/vnd.pypi.simple.v1+json"

    def __init__(self) -> None:
        super().__init__()
        self._last_pages: Remembered[tuple[str, str], Place] = Remembered(_MAX_PAGES)

    async def judge_path(self, request: Request, rules: Rules) -> Action:
        path, has_age = unquote(request.path), bool(min_age(rules))
        if path.removesuffix(METADATA).endswith(ARCHIVES):
            return await self._file(request, rules, path)
        base, _, project = path.removesuffix("/").rpartition("/")
        if not request.query:
            if _is_an_index(Place(request.host, f"{base}/"), rules) and _PROJECT.fullmatch(project):
                return self._project(request, rules, project)
            if not has_age and _is_an_index(Place(request.host, path), rules):
                return Action("list projects")
            if not has_age and (found := re.search(r"/pypi/([^/]+)(?:/[^/]+)?/json$", path)):
                return Action(f"index {inert(found[1])}")
        raise Closed(
            "other",
            "only a project's page and its files are open; "
            "if this is an index that is not at /simple/, give its rule index: URL",
        )

    async def date_in(self, page: Place, response: Response, file: str) -> float | None:
        for raw in (await _read(response))["files"]:
            entry = await entry_of(raw, response)
            if spelt(linked(page, entry.get("url"))) == file:
                return date_from(entry.get("upload-time"))
        return None

    def _project(self, request: Request, rules: Rules, project: str) -> Action:
        text, page = f"index {inert(project)}", place_of(request)
        on_head = partial(self._note_page, _normalised(project), page)
        if not min_age(rules) or request.method == "HEAD":
            return Action(text, on_head=on_head)
        accepted = request.header("accept") or "*/*"
        if not (_JSON_TYPE.search(accepted) or "*/*" in accepted):
            raise Closed(text, "min_age needs the index as JSON; use uv, or pip 22.2 or later")
        on_body = partial(self._without_young, page, cutoff(request, rules))
        return Action(text, headers={"accept": self.page_type}, on_head=on_head, on_body=on_body)

    def _note_page(self, project: str, page: Place, response: Response) -> None:
        if response.status in (200, 304):
            self._last_pages.put((page.host, project), page)

    async def _file(self, request: Request, rules: Rules, path: str) -> Action:
        name = path.rpartition("/")[2]
        target = f"{request.path.removesuffix(METADATA)}?{request.query}".removesuffix("?")
        pages = self._pages_for(Place(request.host, path), name.removesuffix(METADATA), rules)
        return await self.download(request, rules, name, spelt(Place(request.host, target)), pages)

    def _pages_for(self, file: Place, name: str, rules: Rules) -> Iterator[Place]:
        places = indexes(rules)
        above, is_usual, _ = file.target.partition("/packages/")
        beside = Place(file.host, f"{above if is_usual else ''}/simple/")
        for project, _ in _readings(name):
            last = None if places else self._last_pages.get((file.host, project))
            if last and file.target.startswith(_folder_above(last)):
                yield last
            for host, base in places or [beside]:
                yield Place(host, f"{base}{project}/")

    async def _without_young(self, page: Place, latest: float, response: Response) -> Pieces | None:
        document, has_dates = await _read(response), False
        files = document.pop("files")
        kept: list[Buffer] = []  # each after a comma; write_json would count them all once more
        has_files: dict[str, bool] = {}  # by version
        for raw in files:
            entry = await entry_of(raw, response)
            date = date_from(entry.get("upload-time"))
            has_dates |= date != UNDATED
            self.note_date(page, spelt(linked(page, entry.get("url"))), date)
            if date <= latest:
                kept += b",", raw.data
            for _, version in _readings(str(entry.get("filename"))):
                await response.pace(0 if version in has_files else 128 + 4 * len(version))
                has_files[version] = has_files.get(version, False) or date <= latest
        if len(kept) == 2 * len(files):
            return None
        if not has_dates:
            raise Closed("index", _NO_DATES)
        if isinstance(versions := document.get("versions"), list):
            document["versions"] = []
            for version in versions:
                await response.pace()
                if isinstance(version, str) and has_files.get(version, True):
                    document["versions"].append(version)
        first, *rest = await write_json(document, response.pace)  # it starts with the brace
        return [b'{"files":[', *kept[1:], b"]," if document else b"]", first[1:], *rest]


def _is_an_index(place: Place, rules: Rules) -> bool:
    listed = (Place(host, unquote(base)) for host, base in indexes(rules))
    return place.target.endswith(_USUAL_BASES) or place in listed


def _folder_above(page: Place) -> str:
    """That which holds the page's index. Outside it, the page may be a stranger's to a file."""
    return unquote(page.target).removesuffix("/").rsplit("/", 2)[0] + "/"


def _normalised(project: str) -> str:
    return re.sub(r"[-_.]+", "-", project).lower()


def _readings(name: str) -> list[tuple[str, str]]:
    """A file's project and version. In an old sdist's name, either may hold a dash."""
    stem = next((name.removesuffix(x) for x in ARCHIVES if name.endswith(x)), name)[:256]
    if name.endswith(".whl"):
        stem = "-".join(stem.split("-")[:2])
    dashes = [found.start() for found in re.finditer(r"-v?[0-9]", stem)][::-1][:_MAX_READINGS]
    return [(_normalised(stem[:x]), stem[x + 1 :]) for x in dashes if _PROJECT.fullmatch(stem[:x])]


async def _read(response: Response) -> dict[str, Any]:
    if _JSON_TYPE.fullmatch(response.media_type):
        document = await response.json(MAX_PAGE_BYTES, depth=2)
        if isinstance(document, dict) and isinstance(document.get("files"), list):
            return document
    raise Closed("index", _NO_DATES)
