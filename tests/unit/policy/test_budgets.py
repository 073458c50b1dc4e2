from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail.config.model import Policy, joined, rulebook_of
from netjail.errors import PolicyError
from netjail.policy import review
from netjail.policy.comparison import treatment
from netjail.policy.precedence import budgeted_rules
from netjail.policy.spelling import parse_size, spelt_size
from netjail.policy.suggestion import suggest
from netjail.policy.target import Target

CAPPED = {"host": "*.example.com", "max_upload": "1MB"}


def rulebook_with(*rules):
    return rulebook_of(Policy(allow=rules))


@pytest.mark.parametrize(
    ("written", "size"),
    [("10MB", 10**7), (" 10 mb ", 10**7), ("1MiB", 2**20), ("1.5GB", 15 * 10**8), (512, 512)],
)
def test_sizes(written, size):
    assert parse_size(written) == size


@given(st.integers(1, 2**50))
def test_a_size_reads_back_as_it_is_spelt(size):
    assert parse_size(spelt_size(size)) == size


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"allow": [CAPPED | {"max_upload": "10M"}]}, "write 10MB or 10MiB"),
        ({"allow": [CAPPED | {"max_upload": "10MB/s"}]}, "write a size"),
        ({"allow": [CAPPED | {"max_upload": "1,000"}]}, "write a size"),
        ({"allow": [CAPPED | {"max_upload": None}]}, "write a size"),
        ({"allow": [CAPPED | {"max_upload": 0}]}, "nothing could be sent"),
        ({"deny": [CAPPED]}, "put it on a rule in allow"),
        ({"secrets": {"TOKEN": {"hosts": [CAPPED]}}}, "put it on a rule in allow"),
        ({"limits": {"upload": None}}, "upload has no value"),
    ],
)
def test_a_budget_that_is_unclear_is_an_error(policy, message):
    with pytest.raises(PolicyError, match=message):
        Policy(**policy)


def test_joining_keeps_the_lowest_limit():
    low, high = Policy(limits={"upload": "1MB"}), Policy(limits={"upload": "1GB"})
    assert joined(Policy(), high, low).limits.upload == joined(low, high).limits.upload == 10**6


@pytest.mark.parametrize(
    ("other", "budgets"),
    [
        ("*.example.com", [10**6]),
        ("*", [10**6]),
        ("a.example.com:22", [10**6]),
        ("a.example.com", []),
        ({"host": "a.example.com", "max_upload": "1GB"}, [10**9]),
    ],
)
def test_the_most_specific_pattern_has_the_budget(other, budgets):
    rules = budgeted_rules(
        rulebook_with(CAPPED, other).allow, Target("tls", "a.example.com", None, 443)
    )
    assert [rule.max_upload for rule in rules] == budgets


def test_another_spelling_of_the_loopback_lifts_no_budget():
    rulebook = rulebook_with("127.0.0.1:8080", CAPPED | {"host": "localhost:8080"})
    assert budgeted_rules(rulebook.allow, Target("tcp", None, ip_address("127.0.0.1"), 8080))


def test_a_suggested_rule_lifts_no_budget():
    rulebook = rulebook_with(CAPPED | {"host": "https://*.example.com"})
    rule = suggest(rulebook, Target("http", "a.example.com", None, 80), "not-allowed")
    assert str(rule) == "a.example.com:80"


def test_names_with_different_budgets_may_not_share_an_address():
    rulebook = rulebook_with(CAPPED, "free.example.com")
    a, b, free = (treatment(rulebook, f"{name}.example.com") for name in ("a", "b", "free"))
    assert a == b != free


def test_check_calls_no_budget_needless_and_says_when_one_is_shared():
    assert list(review.warnings(rulebook_with("*", CAPPED, "free.example.com")))[1:] == []
    reading, posting = CAPPED | {"methods": ["GET"]}, {"host": CAPPED["host"], "methods": ["POST"]}
    [(_, warning)] = review.warnings(rulebook_with(reading, posting))
    assert "also counts what is sent under POST *.example.com" in warning
