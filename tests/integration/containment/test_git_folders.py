"""netjail and its git agree on where a project's git folders are, or the run stops."""

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL, PYTHON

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


def _without(guard):
    code = f"from netjail import cli; from netjail.drafts import changes, git; {guard}; cli.main()"
    return [PYTHON, "-P", "-c", code]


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


@pytest.mark.parametrize("verb", ["diff", "apply"])
def test_git_follows_no_link_once_a_git_folder_has_become_a_file(run, sh, direct, project, verb):
    sh(f"{REPOSITORY}; printf '[core]\\nbare = {SECRET}\\n' > ../.aws/settings")
    no_store = """set -e; git init -q lib; rm -r lib/.git/objects
    touch lib/.git/objects; chmod +x lib/.git/objects"""
    assert run(no_store, WRITE).returncode == 0
    assert run("touch lib/new", DRAFT).returncode == 0
    plant = """set -e; mv lib/.git ~/.cache/g; ln -sf ~/.aws/settings ~/.cache/g/config
    echo "gitdir: $HOME/.cache/g" > lib/.git"""
    assert run(plant, WRITE).returncode == 0
    done = direct.run([NETJAIL, verb], cwd=project)
    assert SECRET not in done.stdout + done.stderr


def test_diff_does_not_blame_the_kernel_for_an_absorbed_git_folder(run, sh, direct, project):
    sh(f"""{REPOSITORY}; git init -q lib; git -C lib commit -q --allow-empty -m First
    git submodule add -q ./lib lib; git commit -qm Lib""")
    assert run("touch new", DRAFT).returncode == 0
    sh("git submodule absorbgitdirs")
    assert "is no longer a folder" in direct.run([NETJAIL, "diff"], cwd=project).stderr


def test_a_project_can_borrow_from_a_large_ignored_clone_within_it(run, sh):
    sh(f"""{REPOSITORY}; echo vendor/ >> .git/info/exclude; git init -q vendor/lib
    (cd vendor/lib; touch $(seq 300))
    echo $PWD/vendor/lib/.git/objects > .git/objects/info/alternates""")
    done = run("true", DRAFT)
    assert done.returncode == 0, done.stderr


def test_apply_puts_no_name_from_a_pack_that_an_index_of_packs_names(run, sh, direct, project):
    """With git's use of that index switched on again, since this must hold for any pointer."""
    sh(f"""{REPOSITORY}; {PRIVATE}; git repack -qad; cd .git/objects/pack
    for x in idx pack; do mv pack-*.$x pack-{"0" * 40}.$x; done; cd ../../..
    git multi-pack-index write; cp .git/objects/pack/multi-pack-index ../project/known""")
    name = f"pack-{'0' * 40}.idx"
    way = f"../../../../private/.git/objects/pack/{name}"
    data = bytearray((project / "known").read_bytes())
    for place in range(28, 12 * (data[6] + 2), 12):  # the chunks after the names move
        offset = int.from_bytes(data[place : place + 8], "big") + 40
        data[place : place + 8] = offset.to_bytes(8, "big")
    longer = way.encode().ljust(len(name) + 40, b"\0")
    (project / "known").write_bytes(data.replace(name.encode(), longer))
    assert run("cp known .git/objects/pack/multi-pack-index", WRITE).returncode == 0
    assert SECRET not in run("cp pinned .git/refs/heads/main; git ls-tree HEAD", DRAFT).stdout
    done = direct.run([*_without("del git._SETTINGS['core.multiPackIndex']"), "apply"], cwd=project)
    assert "commits cannot be read" in done.stderr
    assert SECRET not in run("git ls-files -s", DRAFT).stdout


def test_the_users_included_and_empty_settings_can_be_read(run, sh, direct, project):
    sh(f"""{REPOSITORY}; mkdir -p ../.config/git; touch ../.config/git/config ../empty
    echo local.mk > ../ignored; git config -f ../work core.excludesFile '~/ignored'
    git config --global include.path work; git config include.path '~/empty'""")
    assert run("touch local.mk new", DRAFT).returncode == 0
    assert "left out: local.mk" in direct.run([NETJAIL, "apply"], cwd=project).stdout


def test_git_can_move_objects_between_its_folders(run, sh, direct, project):
    sh(f"{REPOSITORY}; git config --global core.fsyncMethod batch")
    assert run("echo a > new", DRAFT).returncode == 0
    done = direct.run([NETJAIL, "apply", "--branch", "work"], cwd=project)
    assert done.returncode == 0, done.stderr
    assert direct.run("git show work:new", cwd=project).stdout == "a\n"


def test_a_draft_starts_with_an_include_in_another_accounts_settings(run, sh):
    sh(f"""{REPOSITORY}; git config -f ../signing commit.gpgsign false
    git config -f ../job include.path signing
    git config --global 'includeIf.hasconfig:remote.*.url:https://job.example/**.path' job""")
    done = run("true", DRAFT)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("place", ["~/private", "private", ".git/modules/private"])
@pytest.mark.parametrize("pointer", ["objects/info/alternates", "commondir"])
def test_a_pointer_that_changes_after_the_check_leads_nowhere(
    run, sh, direct, project, place, pointer
):
    """As when another jail writes the project's .git during apply."""
    sh(f"""{REPOSITORY}; mkdir -p .git/modules; git init -q {place}; here=$PWD; cd {place}
    echo x > {SECRET}; git add .; git commit -qm Key; git rev-parse HEAD > $here/pinned
    git commit -q --allow-empty -m Later; git branch {SECRET}/x""")
    hide = f"hide: [{place}]"
    work = "cp pinned .git/refs/heads/main" if "/" in pointer else f"git branch {SECRET}"
    assert run(work, f"files: {{draft: [.], {hide}}}").returncode == 0
    end = "/objects" * ("/" in pointer)
    plant = f"""set -e; hidden=$(realpath -m {place})/.git; echo $hidden{end} > .git/{pointer}
    for x in $(cut -c-2 pinned)/$(cut -c3- pinned) HEAD config; do
        git -C / config -f $PWD/.git/config --add includeIf.onbranch:none.path $hidden/objects/$x
    done"""
    planted = run(plant, f"files: {{write: [.], {hide}}}")
    assert planted.returncode == 0, planted.stderr
    done = direct.run([*_without("changes._refuse_new_folders = id"), "apply"], cwd=project)
    assert done.returncode != 0 and "Traceback" not in done.stderr
    assert f"{SECRET}/x" not in done.stdout + done.stderr
    assert SECRET.encode() not in (project / ".git/index").read_bytes()


@pytest.mark.parametrize("place", ["~/.aws/settings", "settings"])
def test_git_quotes_no_hidden_file_that_the_projects_settings_name(run, sh, place):
    sh(f"""{REPOSITORY}; printf '[core]\\nbare = {SECRET}\\n' > {place}
    git config include.path $(realpath {place})""")
    done = run("true", f"files: {{draft: [.], hide: [{place}]}}")
    assert (done.returncode, SECRET in done.stderr) == (0, False)


def test_a_hook_that_settings_outside_the_project_name_is_left_out(run, sh, direct, project):
    sh(f"{REPOSITORY}; git config -f ../team core.hooksPath h; git config include.path ~/team")
    assert run("mkdir h; echo planted > h/pre-commit", DRAFT).returncode == 0
    assert "left out: h/ (1 file)" in direct.run([NETJAIL, "apply"], cwd=project).stdout
