import pytest

from netjail.audit.events import Event, as_lost
from netjail.audit.labels import checked_labels, parse_labels


def test_stray_spaces_go_and_a_value_may_hold_anything_plain():
    texts = [" task = a=b ", "app.kubernetes.io/name=café", "empty=", "empty="]
    assert parse_labels(texts) == {"task": "a=b", "app.kubernetes.io/name": "café", "empty": ""}


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["task"], "KEY=VALUE"),
        (["=x"], "key"),
        (["a b=x"], "key"),
        (["k" * 64 + "=x"], "63"),
        (["k=a\nb"], "one plain line"),
        (["k=" + "x" * 257], "256"),
        (["k=1", "k=2"], "two values"),
        ([f"k{number}=x" for number in range(17)], "16"),
    ],
)
def test_a_bad_label_is_refused_with_its_cause(texts, cause):
    with pytest.raises(ValueError, match=cause):
        parse_labels(texts)


def test_a_value_that_is_no_string_is_refused():
    with pytest.raises(TypeError, match="str"):
        checked_labels([("task", 17)])


def test_a_refusal_that_is_only_counted_keeps_its_labels():
    refusal = Event(event="decision", verdict="block", details={"labels": {"task": "17"}})
    assert as_lost(refusal).labels == {"task": "17"}
