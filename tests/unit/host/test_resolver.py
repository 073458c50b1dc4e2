import errno
import os

import pytest

from netjail import PolicyError
from netjail.linux.paths import Resolver, held, open_exactly


@pytest.fixture
def top(tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    (tmp_path / "folder/inner/file").touch()
    (tmp_path / "link").symlink_to("folder")
    (tmp_path / "dangling").symlink_to("missing")
    return tmp_path.resolve()


@pytest.mark.parametrize("name", ["/", "folder", "folder/inner/file", "link", "dangling"])
def test_the_last_name_is_opened_itself(top, name):
    with held(open_exactly(str(top / name))) as descriptor:
        assert os.path.samestat(os.fstat(descriptor), os.lstat(top / name))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("link/inner", errno.ELOOP),
        ("link/inner/file", errno.ELOOP),
        ("dangling/file", errno.ELOOP),
        ("folder/inner/file/more", errno.ENOTDIR),
        ("folder/missing/file", errno.ENOENT),
    ],
)
def test_no_link_is_followed_on_the_way(top, name, code):
    descriptors = os.listdir("/proc/self/fd")
    with pytest.raises(OSError) as caught:
        open_exactly(f"{top}/{name}")
    assert (caught.value.errno, caught.value.filename) == (code, f"{top}/{name}")
    assert os.listdir("/proc/self/fd") == descriptors


def test_the_way_to_a_path_holds_the_folders_on_both_sides_of_a_link(top):
    (top / "folder/deep").symlink_to(top / "folder/inner")
    found = Resolver().find(f"{top}/link/deep/../inner/file")
    passed = ["link", "folder", "folder/deep", "folder/inner", "folder/inner/file"]
    assert set(found.way) >= {str(top / name) for name in passed}
    assert (found.path, len(found.links)) == (str(top / "folder/inner/file"), 2)


def test_a_link_that_is_planted_once_the_path_is_judged_is_not_followed(top):
    resolver = Resolver()
    for name in "folder/inner/file", "folder/inner":
        resolver.find(str(top / name))
        (top / name).rename(top / "old")
        (top / name).symlink_to(top / "old")
        with pytest.raises(OSError):
            resolver.open(str(top / "folder/inner/file"), os.O_WRONLY, "the log")
        (top / name).unlink()
        (top / "old").rename(top / name)


@pytest.mark.parametrize(
    ("link", "target", "is_followed"),
    [
        (".cache", "/usr", True),
        (".config/netjail/p.yaml", "/usr", True),
        (".ssh/agent", "/usr", True),
        (".cache/net.jsonl", "beside", False),
        (".config/cloned/link", "beside", False),
        (".npm/cache", "..", False),
        ("other/link", "beside", False),
        ("project/link", "beside", False),
        (".config/listed/link", "beside", False),
    ],
)
def test_a_link_is_followed_only_among_the_users_settings(
    top, monkeypatch, link, target, is_followed
):
    for folder in (top / link).parent, top / "project", top / ".config/cloned/.git":
        folder.mkdir(parents=True, exist_ok=True)
    (top / link).symlink_to(target)
    monkeypatch.setenv("HOME", str(top))
    monkeypatch.chdir(top / "project")
    resolver = Resolver([str(top / ".config/listed")])
    assert resolver.planted_link(resolver.find(str(top / link))) == (
        None if is_followed else str(top / link)
    )


@pytest.mark.parametrize("start", ["/", "."])
def test_a_home_that_others_can_write_or_that_is_the_workspace_is_not_trusted(
    top, monkeypatch, start
):
    monkeypatch.setenv("HOME", str(top))
    monkeypatch.chdir(top / start)
    top.chmod(0o1777 if start == "/" else 0o700)
    with pytest.raises(PolicyError, match="may have planted"):
        Resolver().open(str(top / "link/inner/file"), os.O_RDONLY, "the log")


def test_a_descriptor_is_opened_though_it_has_no_path():
    reading, writing = os.pipe()
    with held(reading), held(writing):
        with held(Resolver().open(f"/dev/fd/{writing}", os.O_WRONLY, "the log")) as again:
            os.write(again, b"line")
        assert os.read(reading, 10) == b"line"
