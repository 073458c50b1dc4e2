"""A push, a fetch, and both directions of an LFS batch."""

import json
import re
from contextlib import suppress

from netjail.services.reading import Unreadable
from netjail.services.service import Closed
from tests.fuzz.registry import target
from tests.unit.services.test_git import BRANCH, FETCH, OLD, RIG, batch, commands, lines, push


@target(commands(BRANCH, "refs/tags/nightly") + b"PACK", commands("refs/heads/main"))
def git_push(data):
    """In what passes, a reader as lax as git's own finds only listed refs."""
    with suppress(Closed, Unreadable):
        judged = push(data)
        assert not judged.action.error or judged.action.error("why").body
        while judged.passes and (size := int(data[:4], 16)):
            line, data = data[4:size].partition(b"\0")[0], data[size:]
            if not line.startswith(b"shallow "):
                ref = line.split(b" ", 2)[2].removesuffix(b"\n")
                assert re.fullmatch(rb"refs/heads/agent/\S+|refs/tags/nightly", ref)
        assert not judged.passes or data[4:8] in (b"", b"PACK")


@target(lines("command=fetch\n", f"want {OLD}\n"))
def git_fetch(data):
    with suppress(Unreadable):
        RIG.ask("POST", "/a/git-upload-pack", data, FETCH)
        while data:
            data = data[max(4, int(data[:4], 16)) :]


@target(f"{OLD}\t{BRANCH}\n".encode())
def git_refs(data):
    with suppress(Closed):
        assert RIG.ask("GET", "/a/info/refs").body(data) == data
        assert all(int(line.partition(b"\t")[0], 16) >= 0 for line in data.splitlines())


@target(
    b'{"operation":"upload","ref":{"name":"refs/heads/agent/x"},"objects":[]}',
    b'{"objects":[{"actions":{"upload":{"href":"https://[::1]:1/a?b"}}}]}',
)
def lfs_batch(data):
    with suppress(Unreadable):
        assert batch("upload").body(data) == data
    with suppress(Closed, Unreadable):
        headers = {"content-type": "application/vnd.git-lfs+json"}
        if RIG.ask("POST", "/evil/loot/info/lfs/objects/batch", data, headers).passes:
            assert json.loads(data)["operation"] == "download"
