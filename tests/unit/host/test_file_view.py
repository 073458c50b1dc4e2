"""From entries and the files on disk to layers, with no jail."""

import mmap
import operator
import os
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import packages_distributions, requires
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from netjail import PolicyError
from netjail.host.files import hard_links, links, own_code
from netjail.host.files.layout import Layout
from netjail.host.files.protection import listed_folders
from netjail.host.files.view import FileView
from netjail.jail.messages import Access
from netjail.linux.folders import config_folder, state_folder
from netjail.linux.paths import Resolver
from netjail.policy.plan import FileRules


@pytest.fixture
def view(tmp_path, monkeypatch):
    """In ~/project, once a shell script has laid out the files."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))

    def view(script="true", write=None, read_only=(), hide=(), **variables):
        subprocess.run(script, shell=True, check=True)
        environment = {"HOME": str(tmp_path), **variables}
        return FileView(FileRules(write, read_only, hide), environment, os.getuid(), Resolver())

    return view


def in_project(view):
    inside = (layer for layer in view.layers() if layer.path.startswith(os.getcwd()))
    return {os.path.relpath(layer.path): layer.access.name for layer in inside}


def test_with_no_entries_only_run_is_replaced(view):
    paths = {layer.path for layer in view().layers() if layer.access}
    assert paths - {config_folder(), state_folder()} <= {"/run", "/var/run"}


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
    for entry in filter(made.will_make, made.entries):
        entry.make_folder(made.resolver, os.getuid(), os.getgid())
    assert (sorted(os.listdir()), os.listdir("a")) == (["a", "c"], ["b"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"hide": ("$UNSET/x",)}, "UNSET is unset or empty"),
        ({"write": ("$EMPTY/",), "EMPTY": ""}, "EMPTY is unset or empty"),
        ({"hide": ("a$",)}, r"write \$\$"),
        ({"hide": ("~no-such-user/x",)}, "no such user"),
        ({"hide": ("/",)}, "no program could run"),
        ({"hide": ("/usr",)}, "no program could run"),
        ({"hide": ("/dev",)}, "no program could run"),
        ({"hide": ("~",)}, "the working folder is hidden"),
        ({"read_only": ("/proc/sys",)}, "a /proc of its own"),
        ({"hide": ("loop",), "script": "ln -s loop loop"}, "cannot look at"),
        ({"write": ("missing",)}, "end the entry with /"),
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


def test_a_planted_link_does_not_show_the_hosts_tmp(view):
    with pytest.raises(PolicyError, match="may have planted"):
        view("ln -s /tmp .envrc", write=(".",), read_only=(".envrc",))


def test_nor_what_is_hidden_because_a_hidden_link_leads_there(view):
    script = "mkdir -p ../.aws ../dots && touch ../dots/key && ln -s ../dots ../.aws/sso"
    with pytest.raises(PolicyError, match="may have planted"):
        view(f"{script} && ln -s ../dots/key .envrc", read_only=(".envrc",), hide=("~/.aws",))


@pytest.mark.parametrize(
    ("script", "key", "target"),
    [
        ("ln -s ../script kept/link", "read_only", "script"),
        ("ln -s ../missing kept/link", "read_only", "missing"),
        ("ln script kept/link", "read_only", "script"),
        ("ln -s ../script kept/link", "hide", "script"),
        ("ln -s ../missing kept/link", "hide", "missing"),
        ("mkdir next && ln -s ../next kept && ln -s ../script next", "hide", "script"),
    ],
)
def test_what_a_link_in_a_folder_leads_to_is_covered_too(view, script, key, target):
    assert target not in in_project(view("mkdir kept && touch script", **{key: ("kept",)}))
    assert in_project(view(script, **{key: ("kept",)}))[target] == key.upper()


@pytest.mark.parametrize(
    "target", ["/usr/bin/env", "/etc", "/tmp", "/dev/null", "..", "../program"]
)
def test_a_hidden_link_takes_away_no_program_and_no_folder_of_the_system(view, target):
    made = view(
        f"mkdir kept && cp /usr/bin/env program && ln -s {target} kept/link", hide=("kept",)
    )
    hidden = [layer.path for layer in made.layers() if layer.access == Access.HIDE]
    assert hidden == [state_folder(), os.path.abspath("kept")]


def test_a_private_file_with_a_hard_link_in_a_hidden_folder_stops_the_run(view):
    made = view("mkdir kept && touch script && ln script kept/link", hide=("kept",))
    assert "has a hard link" in made.all_warnings()[0]
    with pytest.raises(PolicyError, match="has a hard link"):
        view("chmod 600 script", hide=("kept",))


def test_a_search_that_is_cut_short_is_announced(view, monkeypatch):
    monkeypatch.setattr(links, "MAX_FILES_SEARCHED", 3)
    (warning,) = view("mkdir kept && touch kept/1 kept/2 kept/3", hide=("kept",)).all_warnings()
    assert "only the first 3 files" in warning


@pytest.fixture
def lone_package(monkeypatch, tmp_path):
    """The real installation is left out. Under conda it is linked, and a launch may copy it."""
    monkeypatch.setattr(own_code, "PACKAGE", str(tmp_path / "site/netjail"))
    monkeypatch.setattr(own_code, "_packages", list)
    nowhere = str(tmp_path / "nowhere")
    elsewhere = {"path": [], "base_prefix": nowhere, "executable": nowhere, "argv": [nowhere]}
    monkeypatch.setattr(own_code, "sys", SimpleNamespace(**vars(sys) | elsewhere))


def test_linked_code_that_cannot_be_copied_is_watched(view, monkeypatch, lone_package):
    monkeypatch.setattr(os, "replace", Mock(side_effect=PermissionError))
    script = "mkdir -p ../site/netjail && touch cached && ln cached ../site/netjail/__init__.py"
    made = view(f"{script} && sleep 0.05", write=(".",))
    made.copy_linked_code()
    assert (made.links.suspects.finish(), os.listdir("../site/netjail")) == (None, ["__init__.py"])
    subprocess.run("echo planted > cached", shell=True, check=True)
    assert "__init__.py may have changed during the run" in made.links.suspects.finish()


def test_code_that_is_a_symbolic_link_into_a_writable_cache_is_refused(view, lone_package):
    script = "mkdir -p ../site/netjail; touch cached; ln -s $PWD/cached ../site/netjail/__init__.py"
    made = view(script, write=(".",))
    with pytest.raises(PolicyError, match="--link-mode copy"):
        made.copy_linked_code()


def test_every_dependency_is_searched_for_links():
    needed = ["netjail"]
    for name in needed:
        wanted = map(Requirement, requires(name) or [])
        always = (x.name for x in wanted if not x.marker or x.marker.evaluate({"extra": ""}))
        needed += set(map(canonicalize_name, always)) - set(needed)
    modules = {
        module
        for module, names in packages_distributions().items()
        if set(map(canonicalize_name, names)) & set(needed) and module != "__pycache__"
    }
    assert {"yaml", "pydantic_core"} <= modules <= set(own_code.DEPENDENCIES)


HOME = """cd ..; mkdir -p .ssh/keys .aws dots/aws project/.husky/_ project/src project/.vscode
    touch dots/id dots/aws/key project/lint project/src/main .aws/credentials
    ln -s ../../dots/id .ssh/keys/id; ln -s ../dots/aws .aws/sso; ln -s ../dots/later .aws/next
    ln -s ../../lint project/.husky/_/hook; ln -s ../../missing project/.husky/_/other"""
RULES = {
    "write": (".",),
    "read_only": (".husky", ".envrc", ".vscode"),
    "hide": ("~/.ssh", "~/.aws", ".env"),
}


@pytest.mark.parametrize("link", [".env", ".envrc", ".vscode/link"])
@pytest.mark.parametrize(
    "extra", ["true", "chmod 600 ../.aws/credentials; ln ../.aws/credentials copy"]
)
def test_no_planted_link_widens_any_access_or_lifts_a_refusal(view, tmp_path, link, extra):
    def access(script="true"):
        with suppress(PolicyError):
            layout = view(script, **RULES).layout
            return [layout.access_at(path) for path in paths]

    subprocess.run(f"({HOME}); {extra}", shell=True, check=True)
    paths = [*map(str, tmp_path.rglob("*")), str(tmp_path), "/tmp", "/run", "/"]
    paths += [os.path.abspath("missing"), str(tmp_path / "dots/later")]
    before = access()
    assert (before is None) == (extra != "true")
    for target in paths:
        after = access(f"ln -sfn {target} {link}")
        assert after is None or (before and all(map(operator.ge, after, before))), target


def test_a_planted_link_steers_no_search_past_a_hidden_links_target(view):
    script = "mkdir ../shared; touch copy; ln copy ../shared/key; ln -s ../shared/key .env"
    for extra in script, "ln -s ../shared .npmrc":
        with pytest.raises(PolicyError, match="has a hard link"):
            view(extra, write=(".",), hide=(".npmrc", ".env"))


@pytest.fixture
def home_is_tmp(tmp_path, monkeypatch):
    monkeypatch.setattr("netjail.host.files.view._TEMPORARY_FOLDERS", (str(tmp_path),))


def test_a_hidden_links_target_is_searched_even_where_the_jail_would_not_see_it(view, home_is_tmp):
    script = "mkdir ../keys; touch key; ln -s $PWD/key ../keys; ln -s ../keys secrets"
    assert in_project(view(script, write=(".",), hide=("secrets",)))["key"] == "HIDE"


def test_nothing_is_kept_in_sight_beneath_a_hidden_links_target(view, tmp_path, home_is_tmp):
    script, authority = "mkdir ../keys; touch ../keys/ca", str(tmp_path / "keys/ca")
    rules = {"write": (".",), "hide": ("secrets",), "SSL_CERT_FILE": authority}
    assert view(script, **rules).layout.shows(authority)
    assert not view("ln -s ../keys secrets", **rules).layout.shows(authority)


def test_a_link_that_leads_too_deep_to_follow_is_refused(view):
    deep = "b/" * 2000
    with pytest.raises(PolicyError, match="too long"):
        view(f"mkdir kept; ln -s {deep} a; ln -s ../a/{deep} kept/link", read_only=("kept",))


def test_a_project_among_the_systems_folders_is_not_public(view, monkeypatch):
    with TemporaryDirectory(dir="/tmp") as top:
        monkeypatch.setattr(links, "_SETTINGS", (top,))
        monkeypatch.chdir(top)
        made = view(
            "chmod 755 .; umask 022; mkdir kept; touch key; ln -s ../key kept", hide=("kept",)
        )
        assert in_project(made)["key"] == "HIDE"


def test_a_linked_folder_of_another_user_is_covered_since_a_file_in_it_may_be_ours(
    view, monkeypatch
):
    monkeypatch.setattr(Layout, "user_can_write", lambda self, path: False)
    made = view("mkdir kept theirs; ln -s ../theirs kept", read_only=("kept",))
    assert in_project(made)["theirs"] == "READ_ONLY"


@pytest.mark.parametrize(
    ("place", "end", "is_shown"),
    [
        ("_SETTINGS", "public", True),
        ("_SETTINGS", "private", False),
        ("_SETTINGS", "closed/public", False),
        ("_SETTINGS", "folder", False),
        ("_SETTINGS", "missing", False),
        ("_SOFTWARE", "private", False),
        ("_SOFTWARE", "folder", True),
        ("_SOFTWARE", "missing", True),
    ],
)
def test_only_what_is_public_counts_as_the_systems(view, monkeypatch, place, end, is_shown):
    with TemporaryDirectory(dir="/tmp") as top:  # all may search the folders above it
        monkeypatch.setattr(links, place, (top,))
        script = f"""mkdir kept; ln -s {top}/{end} kept; cd {top}; chmod 755 .; umask 022
            mkdir folder closed; touch public private closed/public; chmod 700 private closed"""
        made = view(script, hide=("kept",))
    assert made.layout.shows(f"{top}/{end}") == is_shown
    assert bool(made.all_warnings()) == (end == "folder")


def test_a_link_to_the_folder_above_another_links_target_is_followed(view):
    script = "mkdir -p kept tools/hooks; ln -s ../tools/hooks kept; ln -s .. tools/hooks/up"
    assert in_project(view(script, read_only=("kept",)))["tools"] == "READ_ONLY"


def test_too_many_links_are_refused_with_the_folder_to_list(view, monkeypatch):
    monkeypatch.setattr(links, "MAX_TARGETS", 2)
    script = "mkdir kept far; cd far; touch 1 2 3; ln -s $PWD/* ../kept"
    with pytest.raises(PolicyError, match=r"more than 2 links .* such as .*/project/far$"):
        view(script, read_only=("kept",))
    view(read_only=("kept", "far"))


def test_a_link_to_a_program_does_not_show_it_where_another_hides_it(view):
    script = "mkdir a b vault; cp /usr/bin/env vault; ln -s ../vault/env a; ln -s ../vault b"
    assert not view(script, hide=("a", "b")).layout.shows(os.path.abspath("vault/env"))


def append(path):
    with open(path, "a") as file:
        file.write("planted")


def write_to_a_mapping(path):
    """On tmpfs that moves no time."""
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] = mapping[0] ^ 1


@pytest.mark.parametrize(("size", "change"), [(1, write_to_a_mapping), (100, append)])
def test_a_change_through_a_hard_link_out_of_sight_is_noticed(view, monkeypatch, size, change):
    monkeypatch.setattr(hard_links, "_MAX_DIGEST_BYTES", 10)
    script = f"truncate -s {size} tool; ln tool ../other; sleep 0.05"
    watched = view(script, read_only=("tool",)).links.suspects
    assert watched.finish() is None
    change("../other")
    if change is write_to_a_mapping:
        watched.files = {path: os.lstat(path) for path in watched.files}
    assert "tool may have changed" in watched.finish()


def test_hiding_a_file_in_a_hidden_links_target_opens_nothing_beside_it(view):
    script = "mkdir kept conf; touch conf/key conf/other; ln -s ../conf kept"
    assert in_project(view(script, hide=("kept", "conf/key")))["conf"] == "HIDE"


@pytest.mark.parametrize("file", ["kept/key", "target"])
def test_an_entry_beneath_a_hidden_file_does_not_show_that_file(view, file):
    script = "mkdir kept; touch kept/key target; ln -s ../target kept"
    made = view(script, hide=("kept",), read_only=(f"{file}/public",))
    assert not made.layout.shows(os.path.abspath(file))


def test_no_folder_is_made_beneath_a_file(view):
    made = view("touch file", hide=("file/folder/",))
    assert not any(map(made.will_make, made.entries))


def test_a_folder_that_is_made_gets_a_listing_like_any_other(view, tmp_path):
    made = view(write=(".", "~/.tool/cache/"), hide=("~/.tool/token",))
    assert str(tmp_path / ".tool") in [each.path for each in listed_folders(made)]
