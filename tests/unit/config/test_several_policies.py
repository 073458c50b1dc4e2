"""No way of joining policies loses a setting that tightens."""

from pathlib import Path

import pytest

from netjail import Policy, PolicyError
from netjail.config.choice import PolicyChoice
from netjail.config.model import MAX_FILES, chosen_policy, plan_of

PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def side_by_side(*texts, **flags):
    names = tuple(f"{number}.yaml" for number in range(len(texts)))
    for name, text in zip(names, texts, strict=True):
        Path(name).write_text(text)
    return chosen_policy(PolicyChoice(names, **flags))


def extending(top, base):
    Path("base.yaml").write_text(base)
    return side_by_side(f"extends: [base.yaml]\n{top}")


def secret(keys="", host="a.example"):
    return f"secrets: {{KEY: {{hosts: [{host}], {keys}}}}}"


# For each key of a policy: one file, another, and the single file that they come to.
JOINS = [
    ("version: 1", "", ""),
    ("extends: []", "", ""),
    ("presets: [openai]", "presets: [openai]", "presets: [openai]"),
    ("allow: [a.example]", "", "allow: [a.example]"),
    ("deny: [a.example]", "", "deny: [a.example]"),
    ("ignore: [a.example]", "", "ignore: [a.example]"),
    ("publish: [3000]", "publish: [3000]", "publish: [3000]"),
    ("unix_sockets: [/a]", "", "unix_sockets: [/a]"),
    ("fake_ip_ranges: [198.18.0.0/15]", "", "fake_ip_ranges: [198.18.0.0/15]"),
    ("files: {write: []}", "files: {hide: [a]}", "files: {write: [], hide: [a]}"),
    ("files: {home: kept}", "files: {home: temporary}", "files: {home: temporary}"),
    ("files: {draft: [.]}", "files: {home: kept}", "files: {draft: [.], home: kept}"),
    (
        "env: {keep: [A]}",
        "env: {drop: [B], set: {C: d}}",
        "env: {keep: [A], drop: [B], set: {C: d}}",
    ),
    ("inspect: true", "inspect: false", "inspect: true"),
    (secret("optional: true"), secret(), secret()),
    ("mode: audit", "mode: enforce", ""),
    ("mode: audit", "mode: ask", "mode: ask"),
    ("mode: ask", "", "mode: ask"),
    ("nested_sandboxes: true", "nested_sandboxes: false", ""),
    ("nested_sandboxes: true", "", "nested_sandboxes: true"),
    ("trust_proxy: true", "trust_proxy: false", ""),
    ("trust_proxy: true", "", "trust_proxy: true"),
    (f"proxy: {PROXY}", "", f"proxy: {PROXY}"),
    (f"proxy: {PROXY}", f"proxy: {PROXY}/", f"proxy: {PROXY}"),
    (
        "limits: {connections: 20000, names: 5, upload: 2MB}",
        "limits: {names: 9, upload: 1MB, ask_seconds: 60}",
        "limits: {connections: 20000, names: 5, upload: 1MB, ask_seconds: 60}",
    ),
    (secret(), "", secret()),
    (
        secret("require: true, from_file: key"),
        secret("require: false, also_in: [rc], placeholder: stand-in"),
        secret("require: true, from_file: key, also_in: [rc], placeholder: stand-in"),
    ),
]


@pytest.mark.parametrize(("one", "other", "both"), JOINS)
def test_two_policies_come_to_the_same_in_either_order(one, other, both):
    expected = side_by_side(both).model_dump()
    assert side_by_side(one, other).model_dump() == expected
    assert side_by_side(other, one).model_dump() == expected


def test_every_key_has_a_way_to_be_joined():
    assert {one.partition(":")[0] for one, _, _ in JOINS} == set(Policy.model_fields)


def test_a_secret_goes_to_the_hosts_of_both():
    policy = side_by_side(secret(), secret(host="b.example"))
    assert list(map(str, policy.secrets["KEY"].hosts)) == ["a.example", "b.example"]


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        (f"proxy: {PROXY}", "proxy: none", "0.yaml and .*1.yaml name different proxies"),
        ("proxy: http://a:hunter2@p.example", "proxy: http://p.example", "different proxies"),
        (secret("from_file: a"), secret("from_file: b"), "KEY has a different from_file"),
        (secret("placeholder: stand-in"), secret("placeholder: another1"), "different placeholder"),
    ],
)
def test_settings_of_which_neither_is_tighter_stop_the_run(one, other, words):
    with pytest.raises(PolicyError, match=words) as error:
        side_by_side(one, other)
    assert "hunter2" not in str(error.value)


def test_a_flag_still_beats_the_files():
    assert side_by_side("mode: enforce", "mode: ask", mode="audit").mode == "audit"


def test_every_file_is_guarded_once_and_the_last_is_saved_to():
    Path("base.yaml").touch()
    plan = plan_of(side_by_side("extends: [base.yaml]", "extends: [base.yaml]"))
    assert [Path(path).name for path in plan.policy_files] == ["0.yaml", "base.yaml", "1.yaml"]
    assert Path(plan.own_file).name == "1.yaml"


def test_the_limit_on_files_counts_them_all():
    with pytest.raises(PolicyError, match=f"more than {MAX_FILES} files"):
        side_by_side(*[""] * (MAX_FILES + 1))


def test_a_secret_that_is_named_again_keeps_what_its_base_protects():
    policy = extending(secret(), secret("require: true, from_file: key, also_in: [rc]"))
    expected = side_by_side(secret("require: true, also_in: [rc]") + "\nfiles: {hide: [key]}")
    assert policy.model_dump() == expected.model_dump()


def test_the_top_file_may_still_narrow_a_secrets_hosts_and_choose_its_placeholder():
    top = secret("placeholder: stand-in")
    base = secret("placeholder: another1", "a.example, b.example")
    assert extending(top, base).secrets == side_by_side(top).secrets


def test_but_not_so_that_a_host_takes_other_credentials_again():
    with pytest.raises(PolicyError, match=r"KEY is required at b\.example"):
        extending(secret(), secret("require: true", "a.example, b.example"))


@pytest.mark.parametrize(
    ("base", "key", "own"),
    [
        (f"proxy: {PROXY}", "proxy", "proxy: none"),
        ("limits: {names: 5}", "limits.names", "limits: {names: 20}"),
        ("limits: {connections: 5}", "limits.connections", "limits: {connections: 5}"),
        ("limits: {ask_seconds: 5}", "limits.ask_seconds", "limits: {ask_seconds: 30}"),
    ],
)
def test_a_tighter_setting_that_only_a_base_has_is_not_dropped_in_silence(base, key, own):
    policy = extending("", base)
    assert policy.model_dump() == Policy().model_dump()  # as version 1 has it
    [warning] = plan_of(policy).warnings
    assert warning.startswith(f"base.yaml:1: {key} has no effect")
    assert plan_of(Policy(), ceiling="0.yaml").warnings == (warning,)
    assert plan_of(extending(own, base)).warnings == ()
    assert plan_of(side_by_side("extends: [base.yaml]", own)).warnings == ()


def test_a_looser_one_is():
    base = "mode: audit\nproxy: none\ntrust_proxy: true\nlimits: {names: 20000}"
    policy = extending("", base)
    assert (policy.model_dump(), plan_of(policy).warnings) == (Policy().model_dump(), ())


def test_a_base_is_hidden_if_it_holds_the_password_of_a_proxy_that_is_not_used():
    plan = plan_of(extending("proxy: none", "proxy: http://a:hunter2@p.example"))
    assert plan.password_files == (str(Path("base.yaml").absolute()),)


@pytest.mark.parametrize("text", ["hunter2: x", "mode: hunter2", "*hunter2", "hunter2:\nhunter2:"])
def test_under_a_ceiling_no_word_of_an_extended_file_is_quoted(text):
    with pytest.raises(PolicyError, match="hunter2"):
        extending("", text)
    with pytest.raises(PolicyError, match=r"netjail check --policy base\.yaml") as error:
        side_by_side("extends: [base.yaml]", ceiling="ceiling.yaml")
    assert "hunter2" not in str(error.value)
