import errno
import os

import pytest

from netjail.linux.trees import held, open_exactly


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
        ("link/", errno.ELOOP),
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
