"""An npm registry, for downloads only. Its page for a package is a *packument*."""

import re
from functools import partial
from typing import Any
from urllib.parse import unquote

from netjail.services.messages import Request, Response
from netjail.services.reading import Pace
from netjail.services.registry import (
    MAX_PAGE_BYTES,
    Place,
    Registry,
    cutoff,
    date_from,
    indexes,
)
from netjail.services.service import Action, Closed, Pieces, Rules, json_answer
from netjail.services.strict_json import write_json
from netjail.text import inert_path
from netjail.wire.http import Answer

_RELEASE = re.compile(r"([0-9]{1,16})\.([0-9]{1,16})\.([0-9]{1,16})(-[^+]+)?(?:\+.*)?")
_OTHER_VERSIONS = ("stagedVersions", "policyRestrictions")  # npm picks from these too
_WHAT_IS_OPEN = "only packages and their tarballs are open; do this outside the jail"


class Npm(Registry):
    page_type = "application/json"  # the abbreviated form has no dates

    async def judge_path(self, request: Request, rules: Rules) -> Action:
        path = unquote(request.path)
        own = (unquote(x.target)[:-1] for x in indexes(rules) if x.host == request.host)
        # A registry's own path may hold /-/ too.
        top = max((x for x in own if path.startswith(f"{x}/")), key=len, default="")
        path, has_dash, rest = path.removeprefix(top).partition("/-/")
        base, name = _split(top + path) if path else (top, "")
        if request.path.endswith(".tgz") and (has_dash or not rules.age("min_age")):
            return await self._tarball(request, rules, base, name, rest)
        if has_dash:
            if rest == "ping":
                return Action("ping")
            if not request.query and re.fullmatch("npm/v1/(keys|attestations/.+@[^/]+)", rest):
                return Action("signatures")
        if has_dash or request.query or not name:
            raise Closed("other", _WHAT_IS_OPEN)
        text = f"index {inert_path(name)}"
        if not rules.age("min_age") or request.method == "HEAD":
            return Action(text)
        on_body = partial(
            self._without_young, _page(request.host, base, name), cutoff(request, rules)
        )
        return Action(text, headers={"accept": self.page_type}, on_body=on_body)

    def error(self, request: Request, message: str) -> Answer:
        return json_answer(403, {"error": message})

    async def date_in(self, page: Place, response: Response, file: str) -> float | None:
        packument = await _read(response)
        return date_from(packument["time"].get(file)) if file in packument["versions"] else None

    async def _tarball(
        self, request: Request, rules: Rules, base: str, name: str, rest: str
    ) -> Action:
        scope, _, bare = name.rpartition("/")
        file = rest.removeprefix(f"{scope}/")  # some mirrors repeat the scope
        version = file.removeprefix(f"{bare}-").removesuffix(".tgz")
        is_usual = bool(name) and file.startswith(f"{bare}-") and "/" not in version
        if rules.age("min_age") and (request.query or not is_usual):
            raise Closed("other", "min_age needs a tarball's usual URL, NAME/-/NAME-VERSION.tgz")
        places = indexes(rules)
        if not places or any(place.host == request.host for place in places):
            places = [Place(request.host, base)]
        pages = (_page(*place, name) for place in places)
        label = f"{name}@{version}" if is_usual else request.segments[-1]
        return await self.download(request, rules, label, version, pages)

    async def _without_young(self, page: Place, latest: float, response: Response) -> Pieces | None:
        packument = await _read(response)
        versions, times, kept = packument["versions"], packument["time"], {}
        for version, manifest in versions.items():
            await response.pace()
            self.note_date(page, version, date := date_from(times.get(version)))
            if date <= latest:
                kept[version] = manifest
            else:
                times.pop(version, None)
        others = [packument.pop(key) for key in _OTHER_VERSIONS if key in packument]
        if len(kept) == len(versions) and not others:
            return None
        packument["versions"] = kept
        if isinstance(tags := packument.get("dist-tags"), dict):
            packument["dist-tags"] = await _tags_among(kept, tags, response.pace)
        return await write_json(packument, response.pace)


def _split(path: str) -> tuple[str, str]:
    """The registry's own path, and the package's name."""
    base, _, name = path.rpartition("/")
    above, _, scope = base.rpartition("/")
    return (f"{above}/", f"{scope}/{name}") if name and scope[:1] == "@" else (f"{base}/", name)


def _page(host: str, base: str, name: str) -> Place:
    return Place(host, base + name.replace("/", "%2f"))


async def _read(response: Response) -> dict[str, Any]:
    packument = await response.json(MAX_PAGE_BYTES, depth=2)
    if not isinstance(packument, dict) or not all(
        isinstance(packument.get(key), dict) for key in ("versions", "time")
    ):
        raise Closed(
            "index",
            "min_age needs a list of versions with their dates, and this answer has none; "
            "ask for the whole package, at a registry that gives dates",
        )
    return packument


async def _tags_among(kept: dict[str, Any], tags: dict[str, Any], pace: Pace) -> dict[str, str]:
    """`latest` goes back to the highest release below it. No other tag says what came before."""
    left = {}
    for tag, version in tags.items():
        await pace()
        if isinstance(version, str) and version in kept:
            left[tag] = version
    if "latest" not in left and (was := _rank(tags.get("latest"))):
        best: tuple[int, ...] = ()
        for version in kept:
            await pace()
            if (rank := _rank(version)) and rank[1:] <= was[1:] and rank >= best:
                best, left["latest"] = rank, version
    return left


def _rank(version: object) -> tuple[int, ...]:
    """Any release outranks any prerelease."""
    found = _RELEASE.fullmatch(version) if isinstance(version, str) else None
    return (not found[4], *map(int, found.groups()[:3])) if found else ()
