"""The `files` section and the keys of a secret, as they are written."""

import pytest
import yaml

from netjail import Policy, PolicyError
from netjail.config.choice import PolicyChoice
from netjail.config.model import chosen_policy, parse_policy, plan_of
from netjail.policy.plan import FileRules


def rules_of(text):
    return plan_of(parse_policy(text, "p.yaml")[0]).file_rules


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("", (None, (), ())),
        ("files:", (None, (), ())),
        ("files: {write: []}", ((), (), ())),
        ("files: {hide: .env, read_only: }", (None, (), (".env",))),
        ('Files:\r\n  WRITE: [" ./Out ", "~"]\r\n', (("./Out", "~"), (), ())),
    ],
)
def test_what_is_written_is_what_is_meant(text, rules):
    assert rules_of(text) == FileRules(*rules)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("files:\n  write:\n", "write has no value"),
        ("files:\n  hide:\n    - ~\n", 'p.yaml:3: .*quote the tilde: "~"'),
        ("files: {read_only: [.env.*]}", "only hide takes a wildcard"),
        ('files: {hide: ["*/../a"]}', "after a wildcard"),
        ("files: {write: [{path: a, optionl: true}]}", 'did you mean "optional"'),
        ("files: {home: own}", "'kept' or 'temporary'"),
        ("env:\n  keep:\n", "keep has no value"),
        ("env: {drop: [$A]}", "with no \\$"),
        ("env: {set: {A: [b]}}", "put it in quotes"),
        ("secrets: {A: {hosts: [a.example], allow_if_unset: [b.example]}}", "needs optional"),
        ('files: {hide: [".env.{a,b}"]}', "cannot hold a wildcard"),
        ('files: {hide: ["a\\nb"]}', "one plain line"),
        ("files: {readonly: [a]}", 'did you mean "read_only"'),
        ("files: [a]", "files must be made of"),
        ("secrets: {A: {hosts: [a.example], placeholder: short}}", "8 to 4,096"),
        (
            "secrets: {A: {hosts: [a.example], placeholder: stand-in-1}, "
            "B: {hosts: [a.example], placeholder: stand-in-12}}",
            "the placeholder of B holds that of A",
        ),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(PolicyError, match=words):
        rules_of(text)


def test_files_and_flags_are_joined(tmp_path):
    (tmp_path / "base.yaml").write_text("files: {write: [], hide: [a]}")
    (tmp_path / "p.yaml").write_text("extends: [base.yaml]\nfiles: {hide: [b]}")
    choice = PolicyChoice((str(tmp_path / "p.yaml"),), read_only=["c"], hide=["d"])
    assert plan_of(chosen_policy(choice)).file_rules == FileRules((), ("c",), ("b", "a", "d"))


def test_a_mistake_in_a_flag_names_the_flag():
    with pytest.raises(PolicyError, match=r"^--read-only: "):
        chosen_policy(PolicyChoice(read_only=["*.pem"]))


@pytest.mark.parametrize("files", [{}, {"write": []}, {"hide": ["a"]}])
def test_a_policy_that_is_printed_loads_as_itself(files):
    policy = Policy(files=files, secrets={"A": {"hosts": ["a.example"]}})
    printed = yaml.safe_dump(policy.model_dump(mode="json"))
    assert plan_of(parse_policy(printed, "p.yaml")[0]).digest == plan_of(policy).digest


def test_keys_that_are_not_used_leave_the_hash_as_it_was():
    assert plan_of(Policy(secrets={"A": {"hosts": ["a.example"]}})).digest == (
        "sha256:b63e7c285df34dec28e6dd9b8d1b9136b40e0d905ddfff3bb31417fcd99c232d"
    )
    assert plan_of(Policy(files={"write": []})).digest != plan_of(Policy()).digest
