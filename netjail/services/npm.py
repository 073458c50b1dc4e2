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
    entry_of,
    indexes,
    linked,
    min_age,
    place_of,
    spelt,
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
        path, has_age = unquote(request.path), bool(min_age(rules))
        own = [unquote(x.target) for x in indexes(rules) if x.host == request.host]
        # A registry's own path may hold /-/ too.
        top = max(filter(path.startswith, own), key=len, default="/")[:-1]
        path, has_dash, rest = path.removeprefix(top).partition("/-/")
        base, name = _split(top + path) if path else (top, "")
        if name and request.path.endswith(".tgz") and (has_dash or not has_age):
            return await self._tarball(request, rules, base, name, rest)
        if has_dash:
            if rest == "ping":
                return Action("ping")
            if not request.query and re.fullmatch("npm/v1/(keys|attestations/.+@[^/]+)", rest):
                return Action("signatures")
        above, package = _split(base[:-1])
        is_plain = not (has_dash or request.query)
        if has_age and is_plain and base not in own and above in own and _RELEASE.fullmatch(name):
            pages = [_page(request.host, above, package)]  # for one version's page
            return await self.download(request, rules, f"{package}@{name}", name, pages)
        # Without min_age, what lies deeper may be the page of one version.
        is_in_an_index = base in own if has_age else base.startswith(tuple(own))
        if not (is_plain and name) or (indexes(rules) and not is_in_an_index):
            raise Closed("other", _WHAT_IS_OPEN)
        text = f"index {inert_path(name)}"
        if not has_age or request.method == "HEAD":
            return Action(text)
        on_body = partial(
            self._without_young, _page(request.host, base, name), cutoff(request, rules)
        )
        return Action(text, headers={"accept": self.page_type}, on_body=on_body)

    def error(self, request: Request, message: str) -> Answer:
        return json_answer(403, {"error": message})

    async def date_in(self, page: Place, response: Response, file: str) -> float | None:
        packument = await _read(response)
        version = file.partition(" ")[0]
        manifest = packument["versions"].get(version)
        if manifest is None or file not in await _files_of(page, version, manifest, response):
            return None
        return date_from(packument["time"].get(version))

    async def _tarball(
        self, request: Request, rules: Rules, base: str, name: str, rest: str
    ) -> Action:
        scope, _, bare = name.rpartition("/")
        file = rest.removeprefix(f"{scope}/")  # some mirrors repeat the scope
        version = file.removeprefix(f"{bare}-").removesuffix(".tgz")
        is_usual = file.startswith(f"{bare}-") and "/" not in version
        if min_age(rules) and (request.query or not is_usual):
            raise Closed("other", "min_age needs a tarball's usual URL, NAME/-/NAME-VERSION.tgz")
        label = f"{name}@{version}" if is_usual else request.segments[-1]
        listed = [Place(host, unquote(path)) for host, path in indexes(rules)]
        if not listed or Place(request.host, base) in listed:
            pages = [_page(request.host, base, name)]
            return await self.download(request, rules, label, version, pages)
        pages = [_page(*index, name) for index in indexes(rules)]
        return await self.download(request, rules, label, _at(version, place_of(request)), pages)

    async def _without_young(self, page: Place, latest: float, response: Response) -> Pieces | None:
        packument = await _read(response)
        versions, times, kept = packument["versions"], packument["time"], {}
        for version, manifest in versions.items():
            date = date_from(times.get(version))
            for file in await _files_of(page, version, manifest, response):
                self.note_date(page, file, date)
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


def _at(version: str, url: Place | None) -> str:
    return f"{version} {spelt(url)}"


async def _files_of(page: Place, version: str, manifest: object, response: Response) -> list[str]:
    """In its own registry a tarball is known by its version. Elsewhere, only at the listed URL."""
    dist = (await entry_of(manifest, response)).get("dist")
    url = linked(page, dist.get("tarball")) if isinstance(dist, dict) else None
    return [version, _at(version, url)] if url else [version]


async def _read(response: Response) -> dict[str, Any]:
    packument = await response.json(MAX_PAGE_BYTES, depth=2)
    # One version's page has `dist`, and whatever other fields its author likes.
    if (
        not isinstance(packument, dict)
        or "dist" in packument
        or not all(isinstance(packument.get(key), dict) for key in ("versions", "time"))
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
