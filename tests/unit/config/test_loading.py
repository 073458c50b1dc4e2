from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.config.document import parse_document
from netjail.config.model import Policy, plan_of
from netjail.errors import PolicyError
from netjail.policy.rules import parse_rule

CLEAN = 'version: 1\nallow:\n  - api.example.com\n  - "*.example.org"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(content):
        (tmp_path / "p.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return Policy.load("p.yaml")

    monkeypatch.chdir(tmp_path)
    return load


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n"),
        CLEAN.upper(),
        CLEAN.rstrip(),
        "---\n" + CLEAN + "deny:\n",
        'allow: [" api.example.com./ ", "*.example.org\u00a0"]',
    ],
    ids=repr,
)
def test_a_policy_as_people_save_it_equals_the_clean_one(load, saved):
    assert plan_of(load(saved)).digest == plan_of(load(CLEAN)).digest != plan_of(Policy()).digest


@pytest.mark.parametrize("text", ["", "# nothing\n", "allow:\n", "allow: []", "allow: null", "---"])
def test_empty_allows_nothing(load, text):
    assert load(text).allow == ()


def test_a_rule_knows_its_line(load):
    assert [rule.origin for rule in load(CLEAN).allow] == ["p.yaml:3", "p.yaml:4"]


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("*.example.com", 'quote it: "*.example.com"'),
        ("*", 'quote it: "*"'),
        ("[fd12::7]:443", "quote"),
        ("[fd12::7]", "quote"),
        ('"*.com"', "top-level domain"),
        ("foo.example*.com", "last two labels"),
        ('"**.example.com"', '"*.example.com"'),
        ("169.254.169.254", "never reachable"),
        ("metadata.google.internal", "never reachable"),
        ("0xA9FEA9FE", "write 169.254.169.254"),
        ("10.1.2.3/16", "write 10.1.0.0/16"),
        ("https://example.com:70000", "1 to 65535"),
        ("https://example.com:53", "own resolver"),
        ("ftp://example.com", "host:port"),
        ("a.example b.example", "entry of its own"),
        ("!evil.example", "use deny"),
        ("", "one word"),
    ],
)
def test_a_bad_rule_gets_file_line_and_advice(load, entry, advice):
    with pytest.raises(PolicyError) as error:
        load(f"allow:\n  - ok.example\n  - {entry}\n")
    assert str(error.value).startswith("p.yaml:3: ")
    assert advice in str(error.value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nalow: []", 'p.yaml:2: unknown key "alow"; did you mean "allow"?'),
        ("alow:", 'unknown key "alow"'),
        ("allow: []\nAllow: []", 'p.yaml:2: "allow" is repeated'),
        ("allow: api.example.com", "allow must be a list"),
        ("- api.example.com", '"key: value"'),
        ("version: 2", "upgrade netjail"),
        ("allow:\n\t- a.example", "p.yaml:2: YAML does not allow a tab"),
        ("version:\u00a01\n\n# why\nallow: []", "p.yaml:1: a no-break space"),
        ("allow: []\n---\nallow: []", "second document"),
        ("\nallow: [a\x1b.example]", "p.yaml:2: a control character"),
        ("limits: {connections: 0}", "greater than or equal to 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
        ("# café\n".encode("cp1252"), "p.yaml:1: the text is not UTF-8"),
        ("[" * 100_000, "nest"),
        ("[" * 20 + "]" * 20, "nested more than"),
        (BOMB, "aliases expanded"),
        ("allow: &a [*a]", "alias"),
        ("#" * 3_000_000, "2 MiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_file_names_the_cause(load, content, message):
    with pytest.raises(PolicyError) as error:
        load(content)
    assert message in str(error.value)


def test_errors_show_no_password_and_no_escape(load):
    with pytest.raises(PolicyError) as error:
        load('allow: ["https://me:hunter2@example.com", "a\\e[2J.example"]')
    assert "hunter2" not in str(error.value)
    assert "\x1b" not in str(error.value)


@given(st.text("alow:-[]{}*&!?|>'\" \n\t#.é", max_size=30))
def test_the_yaml_reader_raises_only_its_own_error(text):
    with suppress(PolicyError):
        assert parse_document(text, "p.yaml").where(("allow", 0)).startswith("p.yaml:")


words = [
    "https://",
    "*.",
    "*",
    "a.b",
    "10.0.0.0",
    "[",
    "]",
    "fd12::",
    "/8",
    "/",
    ":",
    "80",
    "-",
    ",",
]


@given(st.lists(st.sampled_from(words), max_size=6).map("".join))
def test_a_rule_reads_back_from_its_own_spelling(text):
    try:
        rule = parse_rule(text)
    except ValueError:
        return
    assert parse_rule(str(rule)) == rule


def test_from_a_deleted_folder_only_a_full_path_can_be_loaded(tmp_path, monkeypatch):
    (tmp_path / "p.yaml").write_text("allow: [api.example.com]")
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert [rule.host for rule in Policy.load(tmp_path / "p.yaml").allow] == ["api.example.com"]
    with pytest.raises(PolicyError, match="the working folder is gone"):
        Policy.load("../p.yaml")
