"""The files that a jail gets under a ceiling, with no jail."""

import os
import socket
from contextlib import chdir
from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from netjail import Policy, PolicyError
from netjail.config.model import plan_of
from netjail.host.files.ceiling import view_of
from netjail.host.files.layout import SHOWN
from netjail.host.files.links import Links
from netjail.host.files.summary import summary
from netjail.jail.messages import Access
from netjail.linux import paths

FOLDERS = ["~", ".", "a", "a/b", "a/b/c", "d", "~/other", "~/other/e", "/tmp"]
FILES = ["file", "a/key", "~/other/key"]
_paths = st.lists(st.sampled_from(FOLDERS), max_size=2)
rules = st.fixed_dictionaries({}, optional={"write": _paths, "read_only": _paths, "hide": _paths})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for folder in "project/a/b/c", "project/d", "other/e":
        (home / folder).mkdir(parents=True)
    for file in "project/file", "project/a/key", "other/key":
        (home / file).touch()
    links = {"odd": "file/../a", "deep": "a/b/c", "loop": "loop", "../other/link": "../project/d"}
    for link, target in links.items():
        (home / "project" / link).symlink_to(target)
    search = Links.search
    with chdir(home / "project"), pytest.MonkeyPatch.context() as patch:
        # The links in the machine's /tmp come and go.
        patch.setattr(Links, "search", lambda x, y: [] if y.path == "/tmp" else search(x, y))
        yield home


def view(home, files, ceiling=None):
    plan = plan_of(Policy(files=files), None if ceiling is None else Policy(files=ceiling))
    return view_of(plan, {"HOME": str(home)}, os.getuid())


def view_if_any(*arguments):
    try:
        return view(*arguments)
    except PolicyError:
        return None


def shut_off(view, path):
    """The jail's own /tmp shows as little of the host as a hidden folder."""
    access = view.layout.access_at(path)
    return access if access in SHOWN else Access.HIDE


@settings(max_examples=150)
@given(rules, rules)
def test_each_path_gets_the_stricter_of_the_two(home, files, ceiling):
    both = view_if_any(home, files, ceiling)
    assume(both)
    alone = view(home, files), view(home, ceiling)
    for folder in FOLDERS:
        path = os.path.realpath(folder.replace("~", str(home)))
        assert shut_off(both, path) == max(shut_off(each, path) for each in alone), folder


@pytest.mark.parametrize("key", ["write", "read_only", "hide"])
@pytest.mark.parametrize(
    "ceiling", [{"hide": ["a", "~/other"]}, {"write": ["."], "read_only": ["a/b"]}]
)
def test_no_spelling_gets_more_than_the_ceiling_gives(home, ceiling, key):
    alone = view(home, ceiling)
    places = [os.path.realpath(name.replace("~", str(home))) for name in (*FOLDERS, *FILES)]
    starts = [*FOLDERS, *FILES, "missing", "odd", "deep", "~/other/link"]
    for start, ending in product(starts, ["", "/", "/x", "/x/", "/..", "/x/..", "/../key"]):
        if both := view_if_any(home, {key: [start + ending]}, ceiling):
            excess = [path for path in places if shut_off(both, path) < shut_off(alone, path)]
            assert not excess, start + ending


@pytest.mark.parametrize("order", [1, -1], ids=["the ceiling hides", "the policy hides"])
def test_a_path_through_a_hidden_file_does_not_reveal_it(home, order):
    both = view(home, *[{"read_only": ["a/key/x"]}, {"hide": ["a"]}][::order])
    assert both.layout.access_at(os.path.abspath("a/key")) == Access.HIDE


@pytest.mark.parametrize("key", ["read_only", "hide"])
def test_a_policy_cannot_tell_whether_a_hidden_path_exists(home, key):
    def told(name):
        both = view(home, {key: [f"~/other/{name}"]}, {"hide": ["~/other"]})
        return list(summary(both)), both.layers(), both.way(), both.all_warnings()

    assert told("key") == told("link") == told("missing")


def test_each_name_is_looked_at_once(home, monkeypatch):
    looked, look_at = [], paths.look_at
    monkeypatch.setattr(paths, "look_at", lambda *words: looked.append(words[1]) or look_at(*words))
    files = {"write": ["."], "hide": [f"a/b/{number}" for number in range(499)]}
    view(home, files, files)
    assert len(looked) == len(set(looked)) < 600


@pytest.mark.parametrize(
    ("path", "ceiling"),
    [
        ("~", {"write": ["."]}),
        ("/tmp", {"write": ["."]}),
        ("a", {"read_only": ["a"]}),
        ("a/b", {"write": ["."], "read_only": ["a"]}),
        ("~/other/e", {"hide": ["~/other"]}),
        ("~/new/deeper/", {"write": ["."]}),
        ("/run/app", {}),
    ],
)
def test_a_writable_path_that_the_ceiling_lacks_is_named(home, path, ceiling):
    with pytest.raises(PolicyError, match=f'the ceiling does not allow write "{path}"'):
        view(home, {"write": [path], "read_only": ["new"]}, ceiling)


def test_what_the_ceiling_opens_in_a_hidden_folder_stays_in_sight(home):
    both = view(home, {"write": ["a"]}, {"hide": ["~"], "write": ["."]})
    assert both.layout.access_at(os.getcwd()) == Access.READ_ONLY


@pytest.mark.parametrize("keys", [("hide", "read_only"), ("read_only", "hide")])
def test_a_path_that_one_hides_is_still_watched_for_the_other(home, keys):
    both = view(home, *({key: ["missing"]} for key in keys))
    assert Access.READ_ONLY in [entry.access for entry in both.protected]


def test_the_policy_brings_nothing_of_run_into_sight(home):
    assert view(home, {"read_only": ["/run/x"]}).layout.shows("/run/x")
    assert not view(home, {"read_only": ["/run/x"]}, {}).layout.shows("/run/x")


@pytest.mark.parametrize(
    ("path", "ceiling", "is_made"),
    [
        ("new/", {"write": ["."]}, True),
        ("new/", {"read_only": ["new"]}, False),
        ("/run/new/", {}, False),
        ("/dev/new/", {}, False),
    ],
)
def test_a_folder_is_made_only_where_the_ceiling_could_write(home, path, ceiling, is_made):
    both = view(home, {"hide": [path]}, ceiling)
    assert any(entry.is_folder for entry in both.entries) == is_made


def test_a_folder_that_is_not_made_is_announced(home):
    (warning,) = view(home, {"hide": ["new/"]}, {"read_only": ["new"]}).warnings
    assert "only watched" in warning


def test_no_folder_is_made_among_sockets_that_a_jail_would_not_see(home):
    os.mkdir("sockets")
    view(home, {"write": ["sockets/new/"]}, {})
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("sockets/s")
    with pytest.raises(PolicyError, match="does not allow"):
        view(home, {"write": ["sockets/new/"]}, {})


def test_a_link_in_a_hidden_folder_stays_hidden(home):
    both = view(home, {"read_only": ["~/other/link"]}, {"hide": ["~/other"]})
    assert f"{home}/other/link" not in both.way()


def test_a_missing_folder_of_the_ceiling_may_be_narrowed(home):
    both = view(home, {"write": ["~/cache/pip/wheels/"]}, {"write": ["~/cache/pip/"]})
    assert both.layout.access_at(f"{home}/cache/pip/wheels") == Access.WRITE


@pytest.mark.parametrize("ceiling", [{"write": ["missing"]}, {"hide": ["$UNSET"]}])
def test_a_fault_of_the_ceiling_is_named_as_its_own(home, ceiling):
    with pytest.raises(PolicyError, match=r"^in the ceiling: "):
        view(home, {}, ceiling)
