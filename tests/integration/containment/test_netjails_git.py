"""The git that netjail runs on a project starts no program, and follows no planted link."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import PYTHON

DRAFT = "files: {draft: [.], hide: [~/.aws]}"
WRITE = "files: {write: [.], hide: [~/.aws]}"
TOKEN = "5ec2e7" * 6 + "abcd"


def test_git_runs_no_alias_for_a_missing_object(run, sh, work):
    sh(f"""{REPOSITORY}; git config remote.origin.url none::x
    git config remote.origin.promisor true
    git config alias.remote-none '!touch {work}/ran; false'; echo {"1" * 40} > .git/refs/stash""")
    as_an_older_git = "from netjail.drafts import git; del git._VARIABLES['GIT_NO_LAZY_FETCH']"
    netjail = [PYTHON, "-P", "-c", f"{as_an_older_git}; from netjail import cli; cli.main()"]
    done = run("true", DRAFT, netjail=netjail)
    assert ((work / "ran").exists(), "Traceback" in done.stderr) == (False, False)
    sh("git cat-file -t stash || true")
    assert (work / "ran").exists()


def test_git_shows_nothing_through_a_planted_link_when_a_draft_is_made(run, sh):
    sh(REPOSITORY)
    plant = "ln -s ~/.aws/credentials .git/packed-refs"
    assert run(plant, "files: {write: [.], hide: [~/.aws]}").returncode == 0
    assert SECRET not in run("true", "files: {draft: [.], hide: [~/.aws]}").stderr


def test_git_shows_nothing_through_a_link_in_a_borrowed_store(run, sh):
    sh(REPOSITORY)
    plant = """set -e; mkdir -p store/info; ln -s ~/.aws/credentials store/info/alternates
    echo ../../store > .git/objects/info/alternates"""
    assert run(plant, WRITE).returncode == 0
    done = run(f"echo {'1' * 40} > .git/refs/heads/x", DRAFT)
    assert SECRET not in done.stderr


@pytest.mark.parametrize("folder", ["other/ab", "objects/ab"], ids=["twin", "as if loose"])
def test_git_reads_nothing_through_a_link_among_the_refs(run, sh, direct, folder):
    sh(f"{REPOSITORY}; echo {TOKEN} > ../.aws/token")
    plant = f"mkdir -p .git/refs/heads/{folder}; ln -s ~/.aws/token .git/refs/heads/{folder}/x"
    assert run(plant, WRITE).returncode == 0
    run("touch new", DRAFT)
    assert direct.run(f"grep -rl {TOKEN} ~/.local/state/netjail").stdout == ""


def test_a_link_in_an_ignored_clone_does_not_stop_a_draft(run, sh):
    sh(f"""{REPOSITORY}; echo vendor/ >> .git/info/exclude; git init -q vendor/lib
    touch ../ignore; ln -sf ~/ignore vendor/lib/.git/info/exclude""")
    done = run("true", DRAFT)
    assert done.returncode == 0, done.stderr
