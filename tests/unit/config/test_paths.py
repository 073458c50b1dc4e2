"""The ways to write a path, and how many there may be."""

from pathlib import Path, PurePosixPath

import pytest

from netjail import Policy, PolicyError
from netjail.config.choice import PolicyChoice
from netjail.config.model import chosen_policy, parse_policy

EVERY_PATH_KEY = [
    lambda path: {"extends": [path]},
    lambda path: {"unix_sockets": [path]},
    *(lambda path, key=key: {"files": {key: [path]}} for key in ("write", "read_only", "hide")),
    lambda path: {"files": {"write": path}},
    lambda path: {"secrets": {"KEY": {"hosts": ["a.example"], "from_file": path}}},
    lambda path: {"secrets": {"KEY": {"hosts": ["a.example"], "also_in": [path]}}},
]


class InBytes:
    def __fspath__(self):
        return b"/a/b"


@pytest.mark.parametrize("keys", EVERY_PATH_KEY)
@pytest.mark.parametrize("path", [Path("/a/b"), PurePosixPath("/a/b"), InBytes()])
def test_a_path_object_is_read_as_its_text(keys, path):
    assert Policy(**keys(path)) == Policy(**keys("/a/b"))


@pytest.mark.parametrize("key", ["write", "read_only", "hide"])
def test_all_that_is_in_a_folder_means_the_folder(key):
    assert Policy(files={key: ["a/b/** ", "~/**"]}) == Policy(files={key: ["a/b/", "~/"]})


@pytest.mark.parametrize("path", ["**", "a**", "a/*", "a/**/b", "*/**", "a/***"])
def test_only_hide_takes_other_wildcards(path):
    assert Policy(files={"hide": [path]}).files.hide
    with pytest.raises(PolicyError, match="only hide takes a wildcard"):
        Policy(files={"write": [path]})


def names(count, start="f"):
    return [f"{start}{number}" for number in range(count)]


def test_a_file_is_read_no_further_than_the_first_path_too_many():
    text = "files:\n hide:\n" + "".join(f" - {name}\n" for name in names(100_000)) + "not: [yaml"
    with pytest.raises(PolicyError, match=r"^p\.yaml:503: .*more than 500 paths; list their"):
        parse_policy(text, "p.yaml")


def test_too_many_paths_are_refused_before_any_is_looked_at():
    with pytest.raises(PolicyError, match=r"^Policy: files: more than 500 paths[^\n]*$"):
        Policy(files={"hide": ["*"] * 100_000})


def test_the_limit_is_on_all_keys_files_and_flags_together(tmp_path):
    (tmp_path / "p.yaml").write_text(f"files: {{write: {names(250)}, hide: {names(250, 'g')}}}")
    choice = PolicyChoice((str(tmp_path / "p.yaml"),), hide=["g0"])
    assert len(set(chosen_policy(choice).files.hide)) == 250
    with pytest.raises(PolicyError, match="more than 500 paths"):
        chosen_policy(choice._replace(read_only=["one more"]))
