"""git and Git LFS over HTTP: any repository can be fetched, and a push goes only where listed."""

import hashlib
import re
from functools import partial
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from netjail.services import git_protocol
from netjail.services.keys import Names
from netjail.services.messages import Request, Response
from netjail.services.reading import MIB, Unreadable
from netjail.services.service import Action, Closed, Need, Remembered, Rules, Service, json_answer
from netjail.services.strict_json import member
from netjail.text import inert, inert_path
from netjail.wire.http import Answer

MAX_FETCH_BYTES = 16 * MIB
MAX_LFS_BYTES = 4 * MIB
MAX_TRANSFERS = 20_000
MAX_DUMB_REPOS = 2_000
REPOS = Names(
    "The repositories that may be written to.",
    example="acme/site",
    form=r"[A-Za-z0-9_.*/~+@ -]{1,256}(?<!\.git)",
    ignores_case=True,
)
_REF_FORM = r"(?!refs/)[^\x00-\x20\x7f~^:?\[\\]+"
_KEY_FOR = {"refs/heads/": "push", "refs/tags/": "tags"}
_SMART_TYPE = "application/x-git-upload-pack-advertisement"
_LFS_TYPE = "application/vnd.git-lfs+json"
# No character at which a server could end the path early, and so reach another endpoint.
_SEGMENT = r"/(?:[A-Za-z0-9_.~+@=,-]|%20|%2[Bb]|%40)+"
_PLAIN_PATH = re.compile(f"(?:{_SEGMENT})+")
_BEYOND_ASCII = re.compile(r"(?:%[89A-Fa-f][0-9A-Fa-f])+")
_ENDPOINT = re.compile(
    r"/(.+)/(info/refs|git-upload-pack|git-receive-pack"
    r"|info/lfs/(?:objects/batch|locks|locks/verify|locks/[^/]+/unlock))"
)
_DUMB_FILE = re.compile(
    r"/(?:HEAD|objects/(?:info/[a-z-]+|[0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.[a-z]+))$"
)
_DOWNLOAD = re.compile(  # a tag and a file follow, which may have any name
    f"{_SEGMENT}{_SEGMENT}/(?:archive|raw|tarball|zipball|releases/(?:latest/)?download)/"
)
# With any other member, the body could be meant for a forge's API whose path ends alike.
_BATCH_MEMBERS = {"operation", "transfers", "ref", "objects", "hash_algo"}
_LOCK_MEMBERS = {"path", "ref", "force", "cursor", "limit"}
_LOCK_FILTERS = {"path", "id", "refspec", "cursor", "limit"}
_OID = re.compile(r"[0-9a-f]{64}")
_TRANSFERS = {"download": {"download": "GET"}, "upload": {"upload": "PUT", "verify": "POST"}}


class Git(Service):
    keys: ClassVar = {
        "repos": REPOS,
        "push": Names("The branches that may be pushed.", example='"agent/*"', form=_REF_FORM),
        "tags": Names("The tags that may be pushed.", example='"nightly-*"', form=_REF_FORM),
        "lfs_for": Names(
            "The git hosts that keep their LFS objects on this one.",
            example="git.example.com",
            form=r"[A-Za-z0-9_.*-]{1,253}",
            ignores_case=True,
        ),
    }

    def __init__(self) -> None:
        # LFS fixes no URL for an object, so only those that a server has named are open.
        self._transfers: Remembered[bytes, Action] = Remembered(MAX_TRANSFERS)
        # Any path could be a repository's, so only the server's list of refs shows that one is.
        self._dumb_repos: Remembered[bytes, bool] = Remembered(MAX_DUMB_REPOS)

    async def judge(self, request: Request, rules: Rules) -> Action:
        key = _digest(request.method, request.host, request.path, request.query)
        if transfer := self._transfers.get(key):
            if request.method == "POST":  # it verifies an upload
                _check_object(await _lfs_body(request, {"oid", "size"}))
            return transfer
        if _is_plain(request.path) and (action := await self._endpoint(request)):
            return action
        only_reads = request.method in ("GET", "HEAD") and not request.query
        if only_reads and _DOWNLOAD.match(request.path):
            return Action("download")
        why = "only git's own endpoints, archives and the URLs that an LFS server names are open"
        raise Closed(request.method, why)

    def error(self, request: Request, message: str) -> Answer:
        """git prints the body of a 403 only at its first request."""
        if "/info/lfs/" in request.path:
            return json_answer(403, {"message": message})._replace(content_type=_LFS_TYPE)
        if request.method == "POST" and request.path.endswith("/git-upload-pack"):
            return git_protocol.fetch_error(message)
        if request.method == "POST" and request.path.endswith("/git-receive-pack"):
            return git_protocol.push_error(message)
        return Answer.of_text(403, f"{message}\n")

    async def _endpoint(self, request: Request) -> Action | None:
        found = _ENDPOINT.fullmatch("/".join(["", *request.segments]))
        repo, endpoint = (found[1].removesuffix(".git"), found[2]) if found else ("", "")
        match request.method, endpoint, request.query:
            case "GET", "info/refs", "" | "service=git-upload-pack":
                key = _digest(request.host, request.path.removesuffix("/info/refs"))
                return Action("fetch", on_body=partial(self._check_refs, key))
            case "GET", "info/refs", "service=git-receive-pack":
                return Action("begin push", [{"repos": repo}])
            case "POST", "git-upload-pack", "":
                _require_type(request, endpoint)
                body = await request.body(MAX_FETCH_BYTES, ["gzip"])
                await git_protocol.check_fetch(body, request.pace)
                return Action("fetch")
            case "POST", "git-receive-pack", "":
                _require_type(request, endpoint)
                return await _push(request, repo)
            case "POST", "info/lfs/objects/batch", "":
                return await self._batch(request, repo)
            case "GET", "info/lfs/locks", _ if dict(request.parameters).keys() <= _LOCK_FILTERS:
                return Action("lfs list locks")
            case "POST", _, "" if endpoint.startswith("info/lfs/locks"):
                lock = await _lfs_body(request, _LOCK_MEMBERS)
                if endpoint.endswith("/verify"):
                    return Action("lfs list locks", [{"repos": repo}])
                return _lfs_write("unlock" if endpoint.endswith("/unlock") else "lock", repo, lock)
            case "GET" | "HEAD", _, "" if file := _DUMB_FILE.search(request.path):
                if self._dumb_repos.get(_digest(request.host, request.path[: file.start()])):
                    return Action("fetch")
        return None

    async def _check_refs(self, repo: bytes, response: Response) -> None:
        if response.media_type == _SMART_TYPE:
            return
        if not await git_protocol.lists_refs(await response.body(MAX_FETCH_BYTES), response.pace):
            raise Closed("fetch", "the answer is no list of refs; give a repository's URL")
        self._dumb_repos.put(repo, True)

    async def _batch(self, request: Request, repo: str) -> Action:
        body = await _lfs_body(request, _BATCH_MEMBERS)
        if (operation := body.get("operation")) == "download":
            action = Action("lfs download")
        elif operation == "upload":
            action = _lfs_write("upload", repo, body)
        else:
            raise Unreadable("the batch has an unknown operation; send download or upload")
        if not isinstance(objects := body.get("objects"), list):
            raise Unreadable("the batch has no list of objects; send it with Git LFS")
        for each in objects:
            await request.pace()
            _check_object(each)
        transfer = action._replace(passes_unread_body=operation == "upload")
        on_body = partial(self._note_urls, request.host, _TRANSFERS[operation], transfer)
        return action._replace(on_body=on_body)

    async def _note_urls(
        self, host: str, methods: dict[str, str], action: Action, response: Response
    ) -> None:
        # Or one host could open any endpoint of another, by naming it as an object's URL.
        elsewhere = action._replace(needs=[*action.needs, {"lfs_for": host}])
        objects = member(await response.json(MAX_LFS_BYTES), "objects")
        for each in objects if isinstance(objects, list) else ():
            await response.pace()
            for name, method in methods.items():
                href = member(member(member(each, "actions"), name), "href")
                if not isinstance(href, str):
                    continue
                try:
                    url = urlsplit(href)
                except ValueError:
                    raise Unreadable("an object's URL is not valid") from None
                key = _digest(method, url.hostname or "", url.path, url.query)
                self._transfers.put(key, action if url.hostname == host else elsewhere)


def _is_plain(path: str) -> bool:
    """Beyond ASCII, only letters and digits are: a server may take a wide ? for the narrow one."""
    are_letters = all(unquote(x).isalnum() for x in _BEYOND_ASCII.findall(path))
    return are_letters and bool(_PLAIN_PATH.fullmatch(_BEYOND_ASCII.sub("x", path)))


async def _push(request: Request, repo: str) -> Action:
    async def start_unzipped(size: int) -> bytes:
        return bytes((await request.body(MAX_FETCH_BYTES, ["gzip"]))[:size])

    start = start_unzipped if request.header("content-encoding") else request.start
    push = await git_protocol.read_push(start, request.pace)
    if not push.commands:
        return Action("begin push", [{"repos": repo}])
    text = ", ".join(f"{'delete' if x.deletes else 'push'} {x.ref}" for x in push.commands)
    if push.has_options:
        why = "a push option can open a merge request or publish a repository; push without -o"
        raise Closed(text, why, push.refusal)
    try:
        return Action(text, [_need(repo, x.ref, text) for x in push.commands], push.refusal)
    except Closed as refusal:
        refusal.error = push.refusal
        raise


def _need(repo: str, ref: str, action: str) -> Need:
    for prefix, key in _KEY_FOR.items():
        if ref.startswith(prefix):
            return {"repos": repo, key: ref.removeprefix(prefix)}
    raise Closed(action, f"{inert_path(ref[:100])} is no branch or tag; push only those")


def _lfs_write(verb: str, repo: str, body: dict[str, Any]) -> Action:
    ref = member(body.get("ref"), "name")
    if not isinstance(ref, str) or len(ref) > 1024 or not git_protocol.is_valid_ref(ref):
        raise Closed(f"lfs {verb}", "it names no valid ref; use Git LFS 2.4 or later, on a branch")
    if not ref.startswith("refs/"):  # a short name counts as a branch
        ref = f"refs/heads/{ref}"
    return Action(text := f"lfs {verb} {ref}", [_need(repo, ref, text)])


async def _lfs_body(request: Request, members: set[str]) -> dict[str, Any]:
    body = await request.json(MAX_LFS_BYTES)
    if not isinstance(body, dict):
        raise Unreadable("the body is no JSON object; send it with Git LFS")
    if others := body.keys() - members:
        raise Unreadable(f"Git LFS has no member {inert(min(others)[:40])}; leave it out")
    return body


def _check_object(lfs_object: object) -> None:
    """Servers put both members, unchecked, into the URLs that they name."""
    oid, size = member(lfs_object, "oid"), member(lfs_object, "size")
    if not (isinstance(oid, str) and _OID.fullmatch(oid) and isinstance(size, int)):
        raise Unreadable("an object has no SHA-256 as oid or no size; send it with Git LFS")


def _require_type(request: Request, endpoint: str) -> None:
    if request.media_type != (wanted := f"application/x-{endpoint}-request"):
        raise Unreadable(f"the body has another content type; send it as {wanted}")


def _digest(*parts: str) -> bytes:
    """Of one size, however long a URL is."""
    return hashlib.sha256(ascii(parts).encode()).digest()
