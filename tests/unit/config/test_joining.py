from pathlib import Path

import pytest

from netjail import Policy, PolicyError
from netjail.config.model import MAX_FILES, plan_of, with_flags
from tests.lab import REPOSITORY


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sub").mkdir()


def test_lists_are_joined_and_settings_come_from_the_top():
    Path("top.yaml").write_text("extends: [sub/a.yaml, sub/b.yaml]\nallow: [top.example]")
    Path("sub/a.yaml").write_text(
        "extends: [b.yaml]\nmode: audit\nnested_sandboxes: true\nallow: [a.example]"
    )
    Path("sub/b.yaml").write_text("presets: [Anthropic]\ndeny:\n  - b.example")
    policy = with_flags(Policy.load("top.yaml"), allow=["flag.example"])
    assert {"top.example", "a.example", "api.anthropic.com", "flag.example"} <= {
        r.host for r in policy.allow
    }
    assert [(str(rule), rule.origin) for rule in policy.deny] == [("b.example", "sub/b.yaml:3")]
    assert (policy.mode, policy.nested_sandboxes) == ("enforce", False)
    assert [Path(path).name for path in plan_of(policy).policy_files] == [
        "top.yaml",
        "a.yaml",
        "b.yaml",
    ]


def test_a_flag_beats_the_files_mode():
    assert with_flags(Policy(mode="audit"), mode="enforce").mode == "enforce"
    assert with_flags(Policy(mode="audit"), mode=None).mode == "audit"


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("\nextends: [top.yaml]", "base.yaml:2: extends top.yaml: the policies extend each other"),
        ("extends: [missing.yaml]", "base.yaml:1: extends missing.yaml: no such file"),
        ("extends: [/dev/zero]", "no such file"),
        ("\n\nalow: []", 'base.yaml:3: unknown key "alow"'),
        ("presets: [../../x]", "no such preset"),
    ],
)
def test_a_mistake_in_a_base_names_its_place(base, message):
    Path("top.yaml").write_text("extends: [base.yaml]")
    Path("base.yaml").write_text(base)
    with pytest.raises(PolicyError, match=message):
        Policy.load("top.yaml")


def test_an_endless_chain_is_refused():
    for number in range(MAX_FILES + 1):
        Path(f"{number}.yaml").write_text(f"extends: [{number + 1}.yaml]")
    with pytest.raises(PolicyError, match=f"more than {MAX_FILES} files"):
        Policy.load("0.yaml")


def test_the_constructor_raises_a_policy_error():
    with pytest.raises(PolicyError, match="top-level domain"):
        Policy(allow=["*.com"])


@pytest.mark.parametrize(
    "example", sorted((REPOSITORY / "policies").glob("*.yaml")), ids=lambda p: p.name
)
def test_an_example_saved_by_a_windows_editor_means_the_same_or_says_why_not(example):
    text, saved = example.read_text(), Path("saved.yaml")
    saved.write_text(text.replace("\n", " \n").rstrip(), "utf-8-sig", newline="\r\n")
    assert plan_of(Policy.load(saved)).digest == plan_of(Policy.load(example)).digest
    saved.write_text(text, "utf-16")
    with pytest.raises(PolicyError, match="save the file as UTF-8"):
        Policy.load(saved)
