import pytest

from netjail.config.editing import with_entries
from netjail.config.model import parse_policy
from netjail.errors import PolicyError
from netjail.policy.spelling import as_yaml


def added(text, *entries):
    return with_entries(text, "p.yaml", "allow", {as_yaml(entry): "new" for entry in entries})


def test_entries_go_in_order_and_comments_stay_with_their_own():
    before = "# top\nallow:\n  - a.example  # mine\n  # about m\n  - m.example\n# below\ndeny: []\n"
    assert added(before, "z.example", "https://c.example:8443") == (
        "# top\nallow:\n  - a.example  # mine\n  - https://c.example:8443  # new\n"
        "  # about m\n  - m.example\n  - z.example  # new\n# below\ndeny: []\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# keep",
        "allow:  # keep\nmode: audit",
        "Allow: null  # keep",
        "allow: []  # keep",
        'allow: [b.example, "*.c.example"]  # keep\ndeny: [d.example]',
        "allow: [b.example,  # keep\n  c.example]",
        "allow:\n- b.example  # keep",
        "allow:\n  - host: b.example  # keep\n    ports:\n      - 22\ndeny: []",
        '{"allow": ["b.example"]}',
        "---\ndeny: [d.example]  # keep é",
    ],
    ids=repr,
)
def test_every_layout_keeps_its_meaning_and_comments(text):
    entries = ["a.example", "[fd12::7]:443", {"host": "z.example", "private": True}]
    edited = added(text, *entries)
    before, after = (parse_policy(each, "p.yaml")[0] for each in (text, edited))
    assert {rule.host for rule in after.allow} == {r.host for r in before.allow} | {
        "a.example",
        "fd12::7",
        "z.example",
    }
    assert (after.mode, list(map(str, after.deny))) == (before.mode, list(map(str, before.deny)))
    assert edited.count("# keep") == text.count("# keep")


def test_a_byte_order_mark_and_crlf_stay():
    edited = added("\ufeffallow:\r\n  - a.example\r\n", "b.example")
    assert edited == "\ufeffallow:\r\n  - a.example\r\n  - b.example  # new\r\n"


def test_an_edit_that_would_change_something_else_is_refused():
    with pytest.raises(PolicyError, match="cannot add to it"):
        added("allow: &both\n  - a.example\nignore: *both\n", "b.example")
