"""From entries and the files on disk to layers, with no jail."""

import os
import subprocess

import pytest
from netjail.host.files.reach import Reach

from netjail import PolicyError
from netjail.host.files import installation, links
from netjail.host.files.view import MAX_LAYERS, FileView
from netjail.jail.messages import Access
from netjail.policy.plan import FileRules


@pytest.fixture
def view(tmp_path, monkeypatch):
    """In ~/project, once a shell script has laid out the files."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def view(script="true", write=None, read_only=(), hide=(), **variables):
        subprocess.run(script, shell=True, check=True)
        environment = {"HOME": str(tmp_path), **variables}
        return FileView(FileRules(write, read_only, hide), environment, Reach(os.getuid(), False))

    return view


def in_project(view):
    inside = (layer for layer in view.layers() if layer.path.startswith(os.getcwd()))
    return {os.path.relpath(layer.path): layer.access.name for layer in inside}


def test_with_no_entries_nothing_is_mounted(view):
    assert view().layers() == []


def test_the_most_specific_entry_wins_and_then_the_strictest(view):
    made = view("mkdir -p a/b/c d", write=(".", "a/b", "d"), read_only=("a", "d"), hide=("a/b/c",))
    expected = {".": "WRITE", "a": "READ_ONLY", "a/b": "WRITE", "a/b/c": "HIDE", "d": "READ_ONLY"}
    assert in_project(made) == expected


def test_an_entry_that_changes_nothing_makes_no_mount(view):
    made = view("mkdir -p a b/c", write=(".", "a"), hide=("b", "b/c"))
    assert in_project(made) == {".": "WRITE", "b": "HIDE"}


def test_in_a_worktree_the_file_that_stands_for_git_is_read_only(view):
    made = view("touch .git", write=(".",), read_only=(".git/hooks/",))
    assert in_project(made)[".git"] == "READ_ONLY"


@pytest.mark.parametrize(
    "spelling", [".env/", "missing/../.env", ".env/../.env", "~/project//./.env"]
)
def test_an_odd_spelling_still_hides_the_file(view, spelling):
    assert in_project(view("touch .env", hide=(spelling,)))[".env"] == "HIDE"


def test_only_folders_that_end_in_a_slash_are_made(view):
    made = view(write=(".", "a/b/"), read_only=("c/", "d", ".git/hooks/"))
    assert os.listdir() == []
    made.make_folders(os.getgid())
    assert (sorted(os.listdir()), os.listdir("a")) == (["a", "c"], ["b"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"hide": ("$UNSET/x",)}, "UNSET is unset or empty"),
        ({"write": ("$EMPTY/",), "EMPTY": ""}, "EMPTY is unset or empty"),
        ({"hide": ("a$",)}, r"write \$\$"),
        ({"hide": ("~no-such-user/x",)}, "no such user"),
        ({"hide": ("/",)}, "no program could run"),
        ({"hide": ("~",)}, "the working folder is hidden"),
        ({"read_only": ("/proc/sys",)}, "a /proc of its own"),
        ({"hide": ("loop",), "script": "ln -s loop loop"}, "cannot look at"),
        ({"write": ("missing",)}, "end the entry with /"),
        ({"hide": tuple(map(str, range(MAX_LAYERS + 1)))}, "more than 500"),
    ],
)
def test_what_cannot_be_done_is_refused(view, arguments, words):
    with pytest.raises(PolicyError, match=words):
        view(**arguments).check_writable_paths()


def test_a_link_in_the_home_folder_is_the_users_own_unless_the_jail_can_write_there(view, tmp_path):
    made = view("mkdir ../big && ln -s big ../.cache", write=("~/.cache",))
    assert made.layout.access_at(str(tmp_path / "big")) == Access.WRITE
    with pytest.raises(PolicyError, match="may have planted"):
        view(write=("~/.cache", "~"))


def test_a_planted_link_does_not_show_what_is_hidden(view):
    script = "mkdir ../.ssh && touch ../.ssh/key && ln -s ../.ssh/key .envrc"
    with pytest.raises(PolicyError, match="may have planted"):
        view(script, read_only=(".envrc",), hide=("~/.ssh",))


@pytest.mark.parametrize(
    ("script", "key", "words"),
    [
        ("ln -s ../script kept/link", "read_only", "which the command can change"),
        ("ln -s ../missing kept/link", "read_only", "which the command can change"),
        ("ln -s ../script kept/link", "hide", "which is not hidden"),
        ("ln script kept/link", "hide", "has a hard link"),
        ("touch kept/1 kept/2 kept/3", "hide", "only its first 3 files"),
    ],
)
def test_a_link_that_leads_round_a_folders_cover_is_named(view, monkeypatch, script, key, words):
    monkeypatch.setattr(links, "MAX_FILES_SEARCHED", 3)
    assert view("mkdir kept && touch script", **{key: ("kept",)}).search_links().warnings == []
    (warning,) = view(script, **{key: ("kept",)}).search_links().warnings
    assert words in warning


def test_code_that_an_installer_linked_in_from_its_cache_is_watched(view, monkeypatch, tmp_path):
    monkeypatch.setattr(installation, "_PACKAGE", str(tmp_path / "site/netjail"))
    script = "mkdir -p ../site/netjail && touch cached && ln cached ../site/netjail/__init__.py"
    watched = view(f"{script} && sleep 0.05", write=(".",)).search_links()
    assert watched.finish() is None
    subprocess.run("echo planted > cached", shell=True, check=True)
    assert "__init__.py may have changed during the run" in watched.finish()
