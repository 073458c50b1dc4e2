"""A jail that writes the project's git files cannot have a later draft test its guesses."""

import pytest

from tests.integration.containment.test_gits_root import HIDING, plant
from tests.integration.containment.tools import REPOSITORY, SECRET
from tests.lab import NETJAIL


def test_apply_tells_the_jail_not_which_hidden_files_exist(run, sh, direct, project):
    """A link is left out only if it leads to a file. The jail needs no message of netjail's."""
    sh(REPOSITORY)
    script = """for x in credentials missing; do ln -s ~/.aws/$x probe-$x; done
    git config pager.unused 'probe-credentials probe-missing'"""
    plant(run, script, "hide: [~/.aws]")
    assert run("rm probe-*; touch new", HIDING).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    left = run("ls", HIDING).stdout
    assert ("probe-credentials" in left) == ("probe-missing" in left), left


def test_apply_confirms_no_guess_at_a_word_in_hidden_settings(run, sh, direct, project):
    sh(f"{REPOSITORY}; git config --global credential.helper '!echo password=b-token'")
    policy = "files: {draft: [.], hide: [~/.gitconfig]}"
    plant(run, "touch password=a-token password=b-token", "hide: [~/.gitconfig]")
    assert run("rm password=*", policy).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    left = run("ls", policy).stdout
    assert ("a-token" in left) == ("b-token" in left), left


def test_a_jail_cannot_spell_out_a_url_in_hidden_settings_of_the_users(run, sh):
    sh(f"{REPOSITORY}; git config --global remote.backup.url https://me:b-token@git.example/x")
    script = r"""for x in a b c; do
        printf '[core]\nexcludesFile = /starts-with-%s\n' $x > if-$x
        printf '[includeIf "hasconfig:remote.*.url:https://me:%s*/**"]\npath = ../if-%s\n' \
            $x $x >> .git/config
    done"""
    plant(run, script, "hide: [~/.gitconfig]")
    said = run("true", "files: {draft: [.], hide: [~/.gitconfig]}").stderr
    assert ("starts-with-a" in said) == ("starts-with-b" in said), said


@pytest.mark.parametrize(
    "script",
    [
        "echo ~/.aws/{} > .git/objects/info/alternates",
        "ln -sfn ~/.aws/{} probe; git config includeIf.onbranch:none.path ../probe",
    ],
    ids=["store", "include"],
)
def test_a_launch_tells_not_which_hidden_folders_exist(run, sh, script):
    sh(f"{REPOSITORY}; mkdir ~/.aws/sso")
    statuses = []
    for name in "missing", "sso":
        plant(run, script.format(name), "hide: [~/.aws]")
        statuses.append(run("true", HIDING).returncode)
    assert statuses[0] == statuses[1]


def test_a_later_pointer_tells_no_name_behind_a_hidden_link(run, sh):
    sh(f"{REPOSITORY}; mkdir -p ~/.ssh/{SECRET}; ln -s {SECRET} ~/.ssh/folder")
    policy = "files: {draft: [.], hide: [~/.ssh]}"
    assert run("touch new", policy).returncode == 0
    plant(run, "echo ~/.ssh/folder > .git/objects/info/alternates", "hide: [~/.ssh]")
    said = run("true", policy).stderr
    assert SECRET not in said, said


def test_the_limit_on_includes_quotes_no_hidden_file(run, sh):
    sh(f"""{REPOSITORY}; touch ~/.aws/{SECRET}
    git config -f ~/.aws/settings include.path {SECRET}""")
    script = """for x in $(seq 97); do printf '[include]\\npath = no-%s\\n' $x >> .git/config; done
    git config --add include.path ~/.aws/settings"""
    plant(run, script, "hide: [~/.aws]")
    said = run("true", HIDING).stderr
    assert SECRET not in said, said


def test_a_planted_command_tells_not_which_hidden_files_exist(run, sh, direct, project):
    sh(f"{REPOSITORY}; touch ~/.aws/there")
    script = """for x in there missing; do
        git config pager.$x "probe-$x/../../.aws/$x"; done"""
    plant(run, script, "hide: [~/.aws]")
    assert run("touch probe-there probe-missing", HIDING).returncode == 0
    direct.run([NETJAIL, "apply"], cwd=project).check_returncode()
    seen = run("ls probe-*", HIDING).stdout
    assert ("probe-there" in seen) == ("probe-missing" in seen), seen
