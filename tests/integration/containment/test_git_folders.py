"""netjail and its git agree on where a project's git folders are, or the run stops."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL

DRAFT = "files: {draft: [.], hide: [~/.aws, ~/private]}"
WRITE = "files: {write: [., ~/.cache/], hide: [~/.aws, ~/private]}"
PRIVATE = f"""git init -q ../private; cd ../private; echo x > {SECRET}
git add .; git commit -qm Key; git rev-parse HEAD > ../project/pinned"""

# Each leads git to $to, and netjail to a folder in the project, if it is started in src.
COMMONDIRS = {
    "a newline before a NUL": """ln -s ~/$to '.git/.\n'; printf '.\\n\\0' > .git/commondir""",
    "past the first MiB": """ln -s ~/$to .git/x
    (printf .; head -c 1100000 /dev/zero | tr '\\0' /; echo x) > .git/commondir""",
    "through proc": """mkdir -p $(dirname $to); cp -r .git $to
    echo /proc/self/cwd/../$to > .git/commondir""",
}


@pytest.mark.parametrize("way", COMMONDIRS)
def test_git_follows_no_link_by_way_of_commondir(run, sh, project, way):
    sh(f"{REPOSITORY}; mkdir -p src")
    plant = f"""set -e; to=.cache/g; cp -r .git ~/$to; ln -s ~/.aws/credentials ~/$to/packed-refs
    {COMMONDIRS[way]}"""
    planted = run(plant, WRITE)
    assert planted.returncode == 0, planted.stderr
    assert SECRET not in run("true", DRAFT, cwd=project / "src").stderr


def test_apply_follows_no_link_by_way_of_a_later_commondir(run, sh, direct, project):
    sh(REPOSITORY)
    assert run("git commit -q --allow-empty -m Work", DRAFT).returncode == 0
    plant = """set -e; cp -r .git ~/.cache/g; ln -s ~/.aws/credentials ~/.cache/g/packed-refs
    echo ~/.cache/g > .git/commondir"""
    assert run(plant, WRITE).returncode == 0
    done = direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in done.stdout + done.stderr


def test_git_reads_no_hidden_repository_through_a_linked_commondir(run, sh, direct):
    sh(f"{REPOSITORY}; {PRIVATE}; git branch {SECRET}")
    plant = f"set -e; to=private/.git; {COMMONDIRS['a newline before a NUL']}"
    assert run(plant, "files: {write: [.], hide: [~/private]}").returncode == 0
    run("touch new", DRAFT)
    found = direct.run(f"grep -rl {SECRET} ~/.local/state/netjail --include draft.json")
    assert found.stdout == ""


def test_apply_puts_no_name_from_the_projects_hidden_store_in_the_index(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git switch -qc other; echo x > {SECRET}; git add {SECRET}
    git commit -qm Key; git switch -q main""")
    policy = "files: {draft: [.], hide: [.git/objects]}"
    read = f"grep -ao {SECRET} .git/index; git ls-tree other"
    move = "cp .git/refs/heads/other .git/refs/heads/main"
    assert SECRET not in run(f"{read}; {move}", policy).stdout
    direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in run(read, policy).stdout


def test_apply_puts_no_name_from_a_store_that_the_draft_lacks(run, sh, direct, project):
    sh(f"""{REPOSITORY}; {PRIVATE}; mv .git/objects ../project/.git/tool
    echo ../tool > ../project/.git/objects/info/alternates""")
    first = run("cp pinned .git/refs/heads/main; git ls-tree HEAD; ls .git/tool", DRAFT)
    assert first.stdout == ""
    direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in run("git ls-files -s", DRAFT).stdout
