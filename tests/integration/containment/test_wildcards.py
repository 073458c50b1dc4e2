"""No earlier jail, and no checkout, can steer what a wildcard or an optional entry hides."""

import os

import pytest

from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL

STAGE = "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),{}"
WILDCARD = 'files: {write: [.], hide: ["**/.env*"]}'


def test_git_follows_no_planted_link_into_a_hidden_repository(run, sh):
    sh(f"""rm -r .git .env; git init -q .; git init -q ../private; cd ../private
    echo {SECRET} > .env; git add .env; git commit -qm First""")
    policy = """files:
      write: [.]
      read_only: [.git/hooks/, .git/config, .git/commondir]
      hide: [~/private, "**/.env*"]"""
    plant = "touch .env; rm -r .git/objects; ln -s ~/private/.git/objects ~/private/.git/index .git"
    first = run(f"cat ~/private/.env; {plant}", policy)
    assert (first.returncode, first.stdout) == (0, "")
    assert SECRET not in run("cat .env", policy).stdout


def test_a_stray_git_does_not_narrow_a_wildcard(run, sh, project):
    sh("rm -r .git; git init -q .; mkdir src")
    first = run("cat ../.env; mkdir .git", WILDCARD, cwd=project / "src")
    assert (first.returncode, first.stdout) == (0, "")
    assert SECRET not in run("cat ../.env", WILDCARD, cwd=project / "src").stdout


@pytest.mark.parametrize("git", ["mkdir .git", "echo gitdir: x > .git"])
def test_a_jail_cannot_take_away_the_top_of_the_search(run, sh, project, git):
    sh(f"rm -r .git; {git}")
    assert run("mv .git other", WILDCARD).returncode == 1
    assert (project / ".git").exists()


def test_a_link_of_the_users_before_a_wildcard_is_pinned(run, sh, work):
    sh(f"mkdir ../shared; echo {SECRET} > ../shared/a.key; ln -s shared ../config")
    done = run("cat ~/shared/a.key; rm ~/config", 'files: {hide: ["~/config/*.key"]}')
    assert (done.returncode, done.stdout, (work / "config").is_symlink()) == (1, "", True)


@pytest.mark.parametrize("packing", ["true", "git gc -q"], ids=["loose", "packed"])
@pytest.mark.parametrize(
    "borrowing", ["ln -s {0} {1}", "mkdir -p {1}/info; echo {0} > {1}/info/alternates"]
)
def test_a_known_hash_brings_no_object_from_elsewhere(run, sh, packing, borrowing):
    sh(f"""git init -q ../private; cp .env ../private; cd ../private; git add .env
    git commit -qm First; {packing}; cd ../project; rm -r .git; git init -q .
    cp ../private/.git/index .git; rm -r .git/objects; echo other > .env
    {borrowing.format("~/private/.git/objects", ".git/objects")}""")
    done = run("cat .env", 'files: {read_only: [.], hide: [~/private, "**/.env*"]}')
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("init", ["", "--object-format=sha256"])
def test_a_changed_match_comes_from_a_pack(run, sh, init):
    sh(f"rm -r .git; git init -q {init} .; echo plain > .env.x; git add .env.x; git commit -qm A")
    sh("git gc -q; cat .env >> .env.x; ln -s .env.x .env.link")
    assert run("cat .env.x .env.link", WILDCARD).stdout == "plain\nplain\n"


def test_a_link_before_a_wildcard_lists_no_hidden_folder(run, sh):
    sh("ln -s ../.aws config")
    done = run([NETJAIL, "why"], 'files: {write: [.], hide: [~/.aws, "config/*"]}')
    assert (done.returncode, "credentials" in done.stdout + done.stderr) == (125, False)


def test_a_tracked_match_is_hidden_if_git_is(run, sh):
    sh("rm -r .git; git init -q .; git add .env; git commit -qm First")
    policy = 'files: {write: [.], hide: [.git, "**/.env*"]}'
    done = run("cat .env", policy)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_star_stands_for_a_link_of_the_users(run, sh):
    sh("mkdir ../dotfiles; mv ../.aws ../dotfiles/aws; ln -s dotfiles/aws ../.aws")
    done = run("cat ~/.aws/credentials", 'files: {write: [.], hide: ["~/.*/credentials"]}')
    assert SECRET not in done.stdout


def test_a_pipe_in_git_does_not_hang_the_launch(run, sh, project):
    sh("rm -r .git; git init -q .")
    assert run("mkfifo .git/index", "files: {write: [.]}").returncode == 0
    try:
        assert run("true", WILDCARD, timeout=60).returncode == 0
    finally:
        os.close(os.open(project / ".git/index", os.O_RDWR))  # lets git go on


@pytest.mark.parametrize("optional", ["false", "true"], ids=["twin", "optional"])
def test_closing_a_folder_does_not_drop_an_optional_entry(run, sh, optional):
    sh("mkdir app; mv .env app")
    policy = f"files: {{write: [.], hide: [{{path: app/.env, optional: {optional}}}]}}"
    assert run("cat app/.env; chmod 0 app", policy).stdout == ""
    assert SECRET not in run("chmod 700 app; cat app/.env", policy).stdout


def test_a_staged_name_beneath_a_hidden_file_does_not_drop_it(run, sh):
    sh(REPOSITORY)
    first = run(f"cat .env; {STAGE.format('.env/x')}", WILDCARD)
    assert (first.returncode, first.stdout) == (0, ""), first.stderr
    assert SECRET not in run("cat .env", WILDCARD).stdout


def test_a_stray_repository_does_not_drop_a_hidden_file(run, sh):
    sh(f"{REPOSITORY}; mkdir app; mv .env app")
    policy = 'files: {write: [.], read_only: [.git], hide: ["**/.env*"]}'
    first = run(f"cd app; cat .env; git init -q; {STAGE.format('.env/x')}", policy)
    assert (first.returncode, first.stdout) == (0, ""), first.stderr
    assert SECRET not in run("cat app/.env", policy).stdout


def test_an_applied_commit_does_not_drop_a_hidden_file(claude, sh, direct, project):
    sh("echo .env > .gitignore; git add .gitignore; git commit -qm Ignore")
    first = claude(f"cat .env; {STAGE.format('.env/x')} && git commit -qm Tidy")
    assert (first.returncode, first.stdout) == (0, ""), first.stderr
    applied = direct.run([NETJAIL, "apply"], cwd=project)
    assert SECRET not in claude("cat .env").stdout, applied.stdout + applied.stderr


def test_a_staged_name_does_not_open_a_hidden_folder(run, sh, project):
    sh(f"{REPOSITORY}; mkdir secrets; mv .env secrets/customer-a")
    policy = 'files: {write: [.], hide: ["**/secrets"]}'
    first = run(f"ls secrets; {STAGE.format('secrets/x')}", policy)
    assert (first.returncode, first.stdout) == (0, ""), first.stderr
    done = run("ls secrets; echo planted > secrets/new", policy)
    assert (done.stdout, (project / "secrets/new").exists()) == ("", False)


@pytest.mark.parametrize("place", [".git/trees/task", "node_modules/task"])
def test_a_wildcard_searches_the_working_folder(run, sh, project, place):
    sh(f"{REPOSITORY}; git worktree add -q {place}; cp .env {place}")
    assert SECRET not in run("cat .env", WILDCARD, cwd=project / place).stdout


def test_a_match_is_hidden_if_its_object_is_out_of_reach(run, sh, work):
    sh(f"{REPOSITORY}; git add .env; git commit -qm Env; git clone -q --shared . ../clone")
    policy = 'files: {read_only: [.], hide: [~/project, "**/.env*"]}'
    assert SECRET not in run("git show :.env", policy, cwd=work / "clone").stdout
    assert SECRET not in run("cat .env", policy, cwd=work / "clone").stdout


@pytest.mark.parametrize("files", ["draft: [.]", "write: [.]"])
def test_a_folder_that_matches_shows_what_git_has(run, sh, files):
    sh(f"""{REPOSITORY}; mkdir -p .envs/local; echo plain > .envs/local/a; touch .envs/empty
    git add .envs; git commit -qm A; mv .env .envs/private""")
    done = run(
        "find .envs -type f | sort; cat .envs/local/a; git status --short",
        WILDCARD.replace("write: [.]", files),
    )
    assert (done.returncode, done.stdout.split()) == (
        0,
        [".envs/empty", ".envs/local/a", "plain"],
    ), done.stderr


@pytest.mark.usefixtures("root")
def test_a_tracked_match_is_hidden_from_a_user_who_cannot_read_git(run, direct, project):
    script = """rm -r .git; chown root . .env; git init -q .; git add .env; chmod 700 .git"""
    direct.run(script, cwd=project, as_root=True).check_returncode()
    more = {"options": ["--user", "nobody"], "as_root": True}
    assert run("ls .git/objects", WILDCARD, **more).returncode == 2
    assert SECRET not in run("cat .env", WILDCARD, **more).stdout


def test_a_wildcard_names_nothing_in_a_hidden_folder(run, sh):
    sh("mkdir -p secrets/customer-a; mv .env secrets/customer-a")
    done = run([NETJAIL, "why"], 'files: {write: [.], hide: [secrets, "**/.env*"]}')
    assert "customer-a" not in done.stdout


@pytest.mark.parametrize(
    "more",
    [
        "git update-index --split-index",
        "cd ..; mv project origin; git clone -q --shared origin project",
    ],
    ids=["split index", "borrowed objects"],
)
def test_a_tracked_match_does_not_stop_the_run(run, sh, more):
    sh(f"{REPOSITORY}; echo A= > .env.example; git add .env.example; git commit -qm A")
    sh(more)
    done = run("cat .env.example", WILDCARD)
    assert (done.returncode, done.stdout) == (0, "A=\n"), done.stderr


def test_a_script_in_a_folder_that_matches_keeps_its_mode_in_a_draft(run, sh):
    sh(f"{REPOSITORY}; mkdir .envs; echo true > .envs/a; chmod +x .envs/a")
    sh("git add .envs; git commit -qm A")
    done = run("git status --short -uno", 'files: {draft: [.], hide: ["**/.env*"]}')
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_nul_among_the_alternates_is_no_crash(run, sh):
    sh(f"{REPOSITORY}; echo a > .env.example; git add .env.example")
    sh(r"printf 'a\0b\n' > .git/objects/info/alternates")
    done = run("true", "files: {write: [.], hide: ['**/.env*']}")
    assert (done.returncode, "Traceback" in done.stderr) == (125, False), done.stderr
