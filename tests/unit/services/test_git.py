import gzip

import pytest

from netjail.services import git, offline
from netjail.services.git_protocol import FLUSH, pkt_line
from netjail.services.reading import TooLarge, Unreadable
from netjail.services.service import Closed
from tests.unit.services.rig import HOST, Judged, Rig, encoded

KEYS = {"repos": ["acme/site", "group/*"], "push": ["agent/*"], "tags": ["nightly"]}
RIG = Rig("git", **KEYS)
PUSH = {"content-type": "application/x-git-receive-pack-request"}
FETCH = {"content-type": "application/x-git-upload-pack-request"}
OLD, NEW, NONE = "1" * 40, "2" * 40, "0" * 40
OID = "3" * 64
BRANCH = "refs/heads/agent/x"


def lines(*texts):
    return b"".join(pkt_line(x.encode(errors="surrogateescape")) for x in texts) + FLUSH


def commands(first, *others, new=NEW, capabilities="report-status side-band-64k"):
    return lines(f"{OLD} {new} {first}\0 {capabilities}", *(f"{OLD} {new} {x}" for x in others))


def push(body, repo="acme/site.git", rig=RIG, headers=PUSH):
    return rig.ask("POST", f"/{repo}/git-receive-pack", body, headers)


def batch(operation, repo="acme/site", rig=RIG, ref=BRANCH, **more):
    body = {"operation": operation, "ref": ref and {"name": ref}, "objects": [], **more}
    return rig.ask("POST", f"/{repo}.git/info/lfs/objects/batch", body)


@pytest.mark.parametrize(
    "url",
    [
        "/any/repo.git/info/refs?service=git-upload-pack",
        "/org/A%20Project/_git/repo/info/refs?service=git-upload-pack",
        "/repo/info/refs",
        "/any/repo/archive/refs/tags/v1.tar.gz",
        "/any/repo/releases/download/v1/tool",
        "/any/repo/releases/download/tool%2Fv1/tool_(arm).zip",
        "/any/repo/raw/main/caf%C3%A9%231.md",
        "/org/Caf%C3%A9/_git/repo/info/refs?service=git-upload-pack",
        "/any/repo.git/info/lfs/locks?path=a",
    ],
)
def test_reading_needs_no_key(url):
    assert Rig("git").ask("GET", url).passes


@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("GET", "/jwt/auth?service=registry"),
        ("GET", "/index.php/info/lfs/locks?path=a&action=publish"),
        ("GET", "/jwt/auth;/info/refs"),
        ("GET", "/jwt/auth;/raw/x"),
        ("GET", "/jwt/auth%EF%BC%9F/info/refs"),
        ("GET", "/jwt/auth%FF/info/refs"),
        ("GET", "/any/repo/raw/x?service=registry"),
        ("POST", "/any/repo/raw/x"),
        ("GET", "/jwt/auth%3f/info/refs"),
        ("GET", "/acme/site/info/refs?service=git-upload-pack&service=git-receive-pack"),
        ("POST", "/api/v4/projects"),
        ("POST", "/acme/site/git-upload-pack?content=x"),
        ("POST", "/acme/site/git-receive-pack?content=x"),
        ("POST", "/group/a%2fb/git-receive-pack"),
        ("POST", "/acme/site/git-upload-archive"),
        ("PUT", "/acme/site.git/refs/heads/main"),
        ("PUT", "/acme/site.git/info/lfs/objects/abc"),
    ],
)
def test_all_else_is_closed(method, url):
    with pytest.raises(Closed):
        RIG.ask(method, url)


@pytest.mark.parametrize("file", ["HEAD", f"objects/pack/pack-{OLD}.idx", "objects/info/packs"])
def test_files_are_open_only_where_the_server_has_listed_refs(file):
    rig, refs = Rig("git"), f"{OLD}\trefs/heads/main\n{NEW}\trefs/tags/v1^{{}}\n".encode()
    smart = {"content-type": "application/x-git-upload-pack-advertisement"}
    with pytest.raises(Closed):
        rig.ask("GET", f"/repo/{file}")
    assert rig.ask("GET", "/smart/info/refs?service=git-upload-pack").body(FLUSH, smart) == FLUSH
    assert rig.ask("GET", "/repo/info/refs?service=git-upload-pack").body(refs) == refs
    assert rig.ask("GET", f"/repo/{file}").passes
    for other in "smart", "repo/commits", "repo.git":
        with pytest.raises(Closed):
            rig.ask("GET", f"/{other}/{file}")
    with pytest.raises(Closed):
        offline.run(rig.service.judge(offline.request("GET", f"/repo/{file}"), None))


@pytest.mark.parametrize("page", [b'{"token": "x"}', f"{OLD}\trefs/heads/a\n<html>".encode()])
def test_a_page_that_is_no_list_of_refs_is_withheld(page):
    rig = Rig("git")
    with pytest.raises(Closed, match="no list of refs"):
        rig.ask("GET", "/api/token/info/refs").body(page)
    with pytest.raises(Closed):
        rig.ask("GET", "/api/token/HEAD")


def test_a_fetch_is_read_through_its_compression():
    body = lines("command=fetch\n")[:-4] + b"0001" + lines(f"want {OLD}\n")
    zipped = FETCH | {"content-encoding": "gzip"}
    assert Rig("git").ask("POST", "/a/git-upload-pack", gzip.compress(body), zipped).passes


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"content": "x"}', FETCH),
        (lines("command=push\n"), FETCH),
        (lines("want")[:-6], FETCH),
        (lines("&content=x"), {"content-type": "application/x-www-form-urlencoded"}),
    ],
)
def test_a_fetch_carries_nothing_else(body, headers):
    with pytest.raises(Unreadable):
        RIG.ask("POST", "/a/git-upload-pack", body, headers)


@pytest.mark.parametrize("repo", ["acme/site", "acme/site.git", "ACME/Site.git", "group/a/b.git"])
@pytest.mark.parametrize("ref", [BRANCH, "refs/heads/agent/é", "refs/tags/nightly"])
def test_a_listed_push_passes(repo, ref):
    judged = push(commands(ref) + b"PACK", repo)
    assert (judged.passes, judged.action.text) == (True, f"push {ref}")


@pytest.mark.parametrize("repo", ["evil/site", "acme/site.wiki.git", "acme/site.git.git"])
def test_no_other_repository_is_pushed_to(repo):
    assert not push(commands(BRANCH), repo).passes
    assert not push(FLUSH, repo).passes
    assert not RIG.ask("GET", f"/{repo}/info/refs?service=git-receive-pack").passes


@pytest.mark.parametrize("ref", ["heads/main", "heads/Agent/x", "tags/agent/x", "heads/nightly"])
@pytest.mark.parametrize("new", [NEW, NONE])
def test_one_unlisted_ref_stops_the_whole_push(ref, new):
    assert not push(commands(BRANCH, f"refs/{ref}", new=new)).passes


def test_a_shallow_clone_a_deletion_sha256_and_gzip():
    body = lines(f"shallow {'1' * 64}", f"{'1' * 64} {'0' * 64} {BRANCH}\0report-status\n")
    judged = push(gzip.compress(body), headers=PUSH | {"content-encoding": "gzip"})
    assert (judged.passes, judged.action.text) == (True, f"delete {BRANCH}")


@pytest.mark.parametrize(
    "body",
    [
        commands("refs/for/main"),
        commands("HEAD"),
        commands(BRANCH, capabilities="report-status push-options") + lines("a=b") + b"PACK",
        commands(BRANCH, capabilities="report-status push-options=x") + lines("a=b") + b"PACK",
    ],
)
def test_other_refs_and_push_options_are_closed_under_any_rule(body):
    with pytest.raises(Closed) as refusal:
        push(body, rig=Rig("git", repos="*", push="*", tags="*"))
    assert b" why\n" in refusal.value.error("why").body


@pytest.mark.parametrize(
    "body",
    [
        b"",
        commands(BRANCH)[:-4],
        FLUSH + commands("refs/heads/main"),
        b"0001" + commands(BRANCH),
        commands(BRANCH, f"{BRANCH}\0push-options"),
        commands("refs/heads/agent/../main"),
        commands("refs/heads/agent/x refs/heads/main"),
        commands("refs/heads/agent/x\xa0y"),
        commands("refs/heads/agent/\udcff"),
        commands(f"{BRANCH}\n{OLD} {NEW} refs/heads/main"),
        commands(BRANCH)[:-9],
    ],
    ids=lambda body: repr(body[80:130]),
)
def test_a_push_that_could_be_read_in_another_way_is_refused(body):
    with pytest.raises(Unreadable):
        push(body)


def test_a_signed_push_and_an_endless_list_are_refused_with_the_fix():
    with pytest.raises(Unreadable, match="--no-signed"):
        push(lines("push-cert\0report-status", f"{OLD} {NEW} {BRANCH}\n"))
    with pytest.raises(Unreadable, match="push fewer"):
        push(lines(*[f"shallow {OLD}"] * 21_000, f"{OLD} {NEW} {BRANCH}"))


def test_a_push_may_have_a_thousand_refs():
    refs = [f"{BRANCH}{n}" for n in range(1001)]
    assert push(commands(*refs[1:])).passes
    with pytest.raises(Unreadable, match="send fewer"):
        push(commands(*refs))


def test_a_batch_is_one_object():
    with pytest.raises(Unreadable):
        RIG.ask("POST", "/a/info/lfs/objects/batch", [{"operation": "download"}])


def test_a_push_of_another_type_is_refused():
    with pytest.raises(Unreadable, match="content type"):
        push(commands(BRANCH), headers={"content-type": "application/x-www-form-urlencoded"})


def test_a_client_that_reads_no_report_gets_no_200():
    assert push(commands("refs/heads/main", capabilities="")).action.error("no").status == 403


@pytest.mark.parametrize(
    ("path", "headers", "limit"),
    [
        ("git-upload-pack", FETCH, git.MAX_FETCH_BYTES),
        ("info/lfs/objects/batch", {"content-type": "application/json"}, git.MAX_LFS_BYTES),
    ],
)
def test_a_declared_size_past_the_limit_is_refused_unread(path, headers, limit):
    request = offline.request(
        "POST", f"/a/{path}", headers | {"content-length": f"{limit + 1}"}, None
    )
    with pytest.raises(TooLarge):
        offline.run(git.Git().judge(request, None))


def test_lfs_follows_the_rule():
    assert batch("download", "any/repo", ref=None).passes
    assert batch("upload").passes and batch("upload", ref="agent/x").passes
    assert not batch("upload", "evil/site").passes
    assert not batch("upload", ref="refs/heads/main").passes
    for ref in None, "refs/heads/agent/../main":
        with pytest.raises(Closed):
            batch("upload", ref=ref)


@pytest.mark.parametrize("path", ["locks", "locks/7/unlock"])
def test_so_do_its_locks(path):
    def passes(repo, ref):
        return RIG.ask("POST", f"/{repo}/info/lfs/{path}", {"ref": {"name": ref}}).passes

    assert passes("acme/site", BRANCH)
    assert not passes("evil/site", BRANCH) and not passes("acme/site", "refs/heads/main")


@pytest.mark.parametrize("more", [{"content": "x"}, {"Operation": "upload"}, {"operation": "x"}])
def test_a_batch_carries_nothing_else(more):
    with pytest.raises(Unreadable):
        RIG.ask(
            "POST", "/a/info/lfs/objects/batch", {"operation": "download", "objects": []} | more
        )


@pytest.mark.parametrize(
    "objects", [[{"oid": "x?a=", "size": 1}], [{"oid": OID, "size": "1/x"}], ["x"], {"oid": OID}]
)
def test_the_jail_has_no_say_in_the_urls_that_a_server_builds_from_a_batch(objects):
    assert batch("download", objects=[{"oid": OID, "size": 1}]).passes
    with pytest.raises(Unreadable):
        batch("download", objects=objects)


def test_a_url_named_for_verifying_takes_nothing_else():
    rig, url = Rig("git", **KEYS), "/acme/site.git/git-receive-pack"
    named = {"actions": {"verify": {"href": f"https://{HOST}{url}"}}}
    batch("upload", rig=rig).body({"objects": [named]})
    assert rig.ask("POST", url, {"oid": OID, "size": 1}).passes
    with pytest.raises(Unreadable):
        push(commands("refs/heads/main"), rig=rig)
    with pytest.raises(Unreadable):
        rig.ask("POST", url, {"oid": OID, "size": 1, "name": "loot"})


def test_an_object_goes_only_to_the_url_that_the_server_named_for_an_upload():
    rig = Rig("git", **KEYS)

    def naming(url):
        return {"objects": [{"actions": {"upload": {"href": url}}}]}

    batch("upload", rig=rig).body(naming(f"https://{HOST}/store/1?sig=a"))
    batch("upload", rig=rig).body(naming("https://other.example/store/2"))
    batch("download", rig=rig).body(naming(f"https://{HOST}/store/3"))
    put = rig.ask("PUT", "/store/1?sig=a")
    assert (put.passes, put.action.needs) == (True, [{"repos": "acme/site", "push": "agent/x"}])
    for method, url in ("POST", "1?sig=a"), ("PUT", "1?sig=b"), ("PUT", "2"), ("PUT", "3"):
        with pytest.raises(Closed):
            rig.ask(method, f"/store/{url}")


@pytest.mark.parametrize(("operation", "method"), [("download", "GET"), ("upload", "PUT")])
def test_a_host_names_urls_on_another_only_if_that_ones_rule_lists_it(operation, method):
    def passes(**keys):
        rig, body = Rig("git", **KEYS, **keys), {"operation": operation, "objects": []}
        body, headers = (
            encoded(body | {"ref": {"name": BRANCH}}),
            {"content-type": "application/json"},
        )
        url = "/acme/site.git/info/lfs/objects/batch"
        theirs = offline.request("POST", url, headers, body, "other.example")
        named = {"actions": {operation: {"href": f"https://{HOST}/api/contents/x"}}}
        Judged(offline.run(rig.service.judge(theirs, None)), None).body({"objects": [named]})
        return rig.ask(method, "/api/contents/x").passes

    assert not passes()
    assert passes(lfs_for="Other.example") and not passes(lfs_for="third.example")


@pytest.mark.parametrize("keys", [{"repos": "acme/site.git"}, {"push": "refs/heads/main"}])
def test_an_entry_that_could_never_match_is_an_error(keys):
    with pytest.raises(Exception, match="is not valid; write one such as"):
        Rig("git", **keys)
