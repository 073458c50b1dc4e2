import asyncio
import os
from types import SimpleNamespace

import pytest
from netjail.host.files.guarded_file import GuardedFile
from netjail.host.files.reach import Reach
from netjail.host.files.watching import watch
from netjail.linux.lookup import way_to

from netjail.errors import SetupError
from netjail.host.files import guarded_files


def test_a_policy_is_covered_again_only_so_many_times(tmp_path, monkeypatch):
    monkeypatch.setattr(guarded_files, "MAX_COVERS", 3)
    policy, covers = tmp_path / "p.yaml", []

    def save_by_renaming():
        (tmp_path / "new").touch()
        (tmp_path / "new").replace(policy)

    def cover_again(layers):
        covers.append(layers)
        save_by_renaming()

    policy.touch()
    guarded = guarded_files.GuardedFiles(Reach(0, can_lift_covers=False), lambda message: None)
    guarded.add(str(policy), "policy")
    save_by_renaming()
    watching = watch([guarded], SimpleNamespace(cover_again=cover_again))
    with pytest.raises(SetupError, match="replaced 3 times"):
        asyncio.run(asyncio.wait_for(watching, 10))
    assert len(covers) == 3


def test_a_link_that_is_planted_just_before_a_log_is_reopened_is_not_followed(tmp_path):
    log = tmp_path / "net.jsonl"
    log.touch()
    file = GuardedFile(str(log), "log", Reach(os.getuid(), can_lift_covers=False))
    log.unlink()
    log.symlink_to("other")
    with pytest.raises(OSError, match="symbolic links"):
        file.open_successor(os.O_WRONLY | os.O_CREAT)
    assert not (tmp_path / "other").exists()


def test_the_way_to_a_path_holds_the_folders_on_both_sides_of_a_link(tmp_path):
    for folder in "here", "there/deep":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "here/link").symlink_to(tmp_path / "there/deep")
    way = set(way_to(f"{tmp_path}/here/link/../file"))
    passed = ("here", "here/link", "there", "there/deep", "there/file")
    assert way >= {str(tmp_path / name) for name in passed}
    assert str(tmp_path / "here/file") not in way
