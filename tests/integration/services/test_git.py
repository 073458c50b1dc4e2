"""git and Git LFS themselves, against git's own server."""

from dataclasses import replace

import pytest
import yaml

from tests.integration.services.mock_api import NAME, MockApi
from tests.integration.services.mock_forge import GitHost
from tests.lab import require
from tests.unit.services.test_git import BRANCH, NONE, commands, lines

STORE = "store.example.com"
KEYS = 'service: git, repos: [acme/site], push: ["agent/*"]'
POLICY = f"allow: [{{host: {NAME}, {KEYS}}}, {{host: {STORE}, {KEYS}, lfs_for: {NAME}}}]"
SITE, LOOT = f"https://{NAME}/acme/site.git", f"https://{NAME}/evil/loot.git"
START = """set -e
git config --global user.name A; git config --global user.email a@example.com
git config --global core.compression 0
git init -q -b main mine; cd mine; git commit -q --allow-empty -m first
"""
LFS = """git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null
echo 'a large file' >a.bin; git add .; git commit -qm large
"""


@pytest.fixture
def api(lab, world):
    return MockApi(lab, NAME, STORE)


@pytest.fixture
def host(api, direct):
    require("git")
    api.answer = host = GitHost(direct, STORE)
    host.make("acme/site", "evil/loot")
    assert direct.run(START).returncode == 0
    return host


def with_noise(megabytes):
    return f"head -c {megabytes}000000 /dev/urandom >noise; git add noise; git commit -qm noise\n"


def pushes(api):
    """But for the lone flush that git sends ahead of a large one."""
    return [x for x in api.calls if x.target.endswith("/git-receive-pack") and x.body != b"0000"]


@pytest.mark.parametrize("version", [0, 2])
def test_any_repository_can_be_cloned_with_no_key(jail, direct, host, version):
    direct.run(f"git -C mine push {LOOT} main")
    script = f"git -c protocol.version={version} clone -q {LOOT} && git -C loot log --format=%s"
    done = jail.run(script, policy=f"allow: [{{host: {NAME}, service: git}}]")
    assert (done.stdout, done.blocked) == ("first\n", []), done.stderr


def test_a_repository_that_is_served_as_plain_files_is_cloned(jail, direct, api, host):
    direct.run(f"git -C mine push {LOOT} main; git -C served/evil/loot.git update-server-info")
    api.answer = lambda call: host(replace(call, target=call.target.partition("?")[0]))
    script = f"git clone -q {LOOT} && git -C loot log --format=%s"
    done = jail.run(script, policy=f"allow: [{{host: {NAME}, service: git}}]")
    assert (done.stdout, done.blocked) == ("first\n", []), done.stderr
    assert [x for x in api.calls if x.target.endswith("/HEAD")]


@pytest.mark.parametrize("version", [0, 2])
def test_a_shallow_clone_with_a_submodule_pushes_and_deepens(jail, direct, host, version):
    prepare = f"""set -e; cd mine; git push -q {LOOT} main; git submodule -q add {LOOT}
    git commit -qm second; git push -q {SITE} main
    git config --global protocol.version {version}"""
    assert direct.run(prepare).returncode == 0
    script = f"""set -e; git clone -q --depth 1 --recurse-submodules --shallow-submodules {SITE}
    cd site; git commit -q --allow-empty -m third; git push -q --atomic origin HEAD:agent/x
    git fetch -q --unshallow; git log --format=%s; git -C loot log --format=%s"""
    done = jail.run(script, policy=POLICY)
    assert (done.stdout.split(), done.blocked) == (["third", "second", "first", "first"], [])


@pytest.mark.parametrize("http", ["HTTP/1.1", "HTTP/2"])
def test_a_listed_branch_is_pushed_and_deleted(jail, host, http):
    push = f"git -C mine -c http.version={http} push {SITE}"
    done = jail.run(f"{push} main:agent/x main:agent/y && {push} :agent/y", policy=POLICY)
    assert (done.returncode, host.refs("acme/site")) == (0, ["refs/heads/agent/x"]), done.stderr
    assert done.select(service="git", action="delete refs/heads/agent/y")


def test_a_push_of_200_mb(jail, direct, api, host):
    direct.run(f"cd mine; {with_noise(200)}", timeout=120)
    done = jail.run(f"git -C mine push {SITE} main:agent/x", policy=POLICY, timeout=180)
    assert (done.returncode, host.refs("acme/site")) == (0, ["refs/heads/agent/x"]), done.stderr
    assert len(pushes(api)[0].body) > 200_000_000
    direct.run("rm -rf mine served")


@pytest.mark.parametrize("http", ["HTTP/1.1", "HTTP/2"])
@pytest.mark.parametrize("megabytes", [0, 8])
def test_git_prints_why_a_branch_is_refused(jail, direct, api, host, http, megabytes):
    direct.run(f"cd mine; {with_noise(megabytes)}")
    push = f"git -C mine -c http.version={http} push {SITE} main:agent/x main:main 2>&1"
    done = jail.run(push, policy=POLICY)
    (line,) = (x for x in done.stdout.splitlines() if "[remote rejected] main -> main" in x)
    assert "repos: [acme/site], push: [main]}" in line
    assert (done.returncode, pushes(api), done.refusals(reason="service")) == (1, [], 1)
    assert direct.run(push).returncode == 0  # the twin


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (f"{LOOT} main:agent/x", "repos: [evil/loot]"),
        (f"{SITE} main:refs/tags/v1", "tags: [v1]"),
        (f"{SITE} main:refs/for/main", "is no branch or tag"),
        (f"-o repo.private=false {SITE} main:agent/x", "push without -o"),
        (f"{SITE} main:agent/{'x/' * 600}x", "does not follow git's protocol"),
    ],
    ids=["repository", "tag", "other ref", "option", "unreadable"],
)
def test_and_why_any_other_push_is(jail, api, host, words, printed):
    done = jail.run(f"git -C mine push {words} 2>&1", policy=POLICY)
    assert done.returncode != 0 and printed in done.stdout, done.stdout
    assert pushes(api) == [] and not any("evil" in x.target for x in api.calls)


def test_a_push_option_is_refused_however_it_is_announced(jail, direct, work, api, host):
    """git's server takes `push-options=x` for `push-options`."""
    direct.run(f"git -C mine push {SITE} main:agent/x")
    hook = "served/acme/site.git/hooks/pre-receive"
    direct.write(hook, f"#!/bin/sh\necho $GIT_PUSH_OPTION_0 >{work}/option\n")
    direct.run(["chmod", "+x", hook])
    delete = commands(BRANCH, new=NONE, capabilities="report-status push-options=x")
    direct.write("body", delete + lines("repo.private=false"))
    kind = "Content-Type: application/x-git-receive-pack-request"
    send = f"curl -s -H '{kind}' --data-binary @body {SITE}/git-receive-pack"
    done = jail.run(send, policy=POLICY)
    assert not (work / "option").exists() and "push without -o" in done.stdout
    direct.run(send)
    assert (work / "option").read_text() == "repo.private=false\n"  # the twin


def test_lfs_objects_go_up_and_come_down(jail, host):
    require("git-lfs")
    script = f"""set -e; cd mine; {LFS} git remote add origin {SITE}; git push origin main:agent/x
    cd ..; git lfs install >/dev/null; git clone -q -b agent/x {SITE}; cat site/a.bin"""
    done = jail.run(script, policy=POLICY)
    assert (done.stdout.splitlines()[-1:], done.blocked) == (["a large file"], []), done.stderr
    assert list(host.objects.values()) == [b"a large file\n"]


@pytest.mark.parametrize(("url", "branch"), [(LOOT, "agent/x"), (SITE, "other")])
def test_lfs_uploads_nowhere_else(jail, direct, api, host, url, branch):
    require("git-lfs")
    direct.run(f"cd mine; {LFS} git remote add origin {url}; git checkout -b {branch}")
    push = f"git -C mine -c lfs.locksverify=false lfs push origin {branch} 2>&1"
    done = jail.run(push, policy=POLICY)
    assert done.returncode != 0 and "netjail: " in done.stdout, done.stdout
    assert [x for x in api.calls if "/lfs/" in x.target or "/store/" in x.target] == []
    assert direct.run(push).returncode == 0 and host.objects  # the twin


def test_learn_proposes_the_repository_and_the_branch(jail, host, work):
    given = ["--allow", f"{{host: {NAME}, service: git}}"]
    push = ["git", "-C", "mine", "push", SITE, "main:agent/x"]
    assert jail.netjail("learn", "--output", "p.yaml", *given, "--", *push).returncode == 0
    rule = {"host": NAME, "service": "git", "repos": ["acme/site"], "push": ["agent/x"]}
    assert rule in yaml.safe_load((work / "p.yaml").read_text())["allow"]
