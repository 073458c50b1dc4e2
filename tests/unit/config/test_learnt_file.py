import pytest

from netjail import Policy, PolicyError
from netjail.config.files import MAX_POLICY_CHARACTERS
from netjail.config.learnt_file import LearntFile
from netjail.linux.paths import Resolver

ENTRIES = {f"{letter * 60}.example": "1 connection" for letter in "abc"}
FULL = "#" * (MAX_POLICY_CHARACTERS - 200) + "\n"


def hosts(path):
    return {rule.host for rule in Policy.load(path).allow}


def test_a_policy_that_only_its_line_ends_make_long_keeps_its_end(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_bytes(b"#\r\n" * 800_000 + b"deny: [evil.example]\r\n")
    assert LearntFile(str(path), Resolver(), spare_files=1).save(ENTRIES, []) == []
    assert hosts(path) == ENTRIES.keys()
    assert len(Policy.load(path).deny) == 1


def test_a_link_to_a_full_policy_still_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "real").mkdir()
    (tmp_path / "real/p.yaml").write_text(FULL)
    (link := tmp_path / "link.yaml").symlink_to("real/p.yaml")
    LearntFile(str(link), Resolver(), spare_files=1).save(ENTRIES, ["a note"])
    assert hosts(link) == ENTRIES.keys()
    assert "a note" in (tmp_path / "real/p.learnt-1.yaml").read_text()


def test_a_policy_is_not_made_to_extend_too_many_files(tmp_path):
    (path := tmp_path / "p.yaml").write_text(FULL)
    with pytest.raises(PolicyError, match=r"p\.learnt-1\.yaml"):
        LearntFile(str(path), Resolver(), spare_files=0).save(ENTRIES, [])
    assert path.read_text() == FULL
    assert hosts(tmp_path / "p.learnt-1.yaml") == ENTRIES.keys()


def test_more_than_one_file_can_hold_is_split(tmp_path):
    (path := tmp_path / "p.yaml").touch()
    many = {f"{n}.{'.'.join(['a' * 60] * 3)}.example": "" for n in range(12_000)}
    assert len(LearntFile(str(path), Resolver(), spare_files=9).save(many, [])) > 1
    assert hosts(path) == many.keys()
