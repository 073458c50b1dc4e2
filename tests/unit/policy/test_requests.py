import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netjail import Policy, PolicyError
from netjail.config.model import rulebook_of
from netjail.policy.decision import decide, needs_inspection
from netjail.policy.dry_run import judge
from netjail.policy.paths import BadPath, checked_path, may_match, surely_matches
from netjail.policy.target import Target

READ_ACME = {"host": "api.example.com", "methods": ["get"], "paths": ["/repos/acme/**"]}


def reason(method, url, **policy):
    return judge(rulebook_of(Policy(**policy)), url, method)[1].reason


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("/a/*", "/a/b", True),
        ("/a/*", "/a/b/c", False),
        ("/a/**", "/a/b/c", True),
        ("/a/**", "/ab", False),
        ("/a/**", "/%61/b", True),
        ("/a/**", "/a/b%2Fc", True),
        ("/a/**", "/a%2Fb", False),
        ("/a/*/c", "/a/x%2Fy/c", False),
        ("/a/*/c", "/a/x%252Fy/c", False),
        ("/a/*/c", "/a//c", False),
        ("/a/*.txt", "/a/secret;.txt", False),
        ("/a/**", "/A/b", False),
    ],
)
def test_an_allow_needs_every_reading(pattern, path, expected):
    assert surely_matches([pattern], path) == expected


@pytest.mark.parametrize(
    "path",
    ["/admin/x", "/ADMIN/x", "/%61dmin/x", "//admin/x", "/admin%2Fx", "/admin;a/x", "/admin"],
)
def test_a_deny_needs_any_reading(path):
    assert may_match(["/admin/**"], path)
    assert not may_match(["/other/**"], path)


@pytest.mark.parametrize(
    "path",
    [
        "/a/../b",
        "/a/.",
        "/a/%2e%2E/b",
        "/a/%252e%252e/b",
        "/a/..%2fb",
        "/a/..;/b",
        "/a\\b",
        "/a%5Cb",
        "/a%00",
        "/a%c0%ae",
        "/a%zz",
        "/a#b",
        "/a b",
        "a",
    ],
)
def test_an_ambiguous_path_is_refused(path):
    with pytest.raises(BadPath):
        checked_path(path)


@pytest.mark.parametrize(
    "path", ["/", "/.well-known/a..b", "/compare/a...b", "/caf%C3%A9", "/@a%2Fb"]
)
def test_an_ordinary_path_is_not(path):
    assert checked_path(path) == path


@given(
    st.lists(st.sampled_from(["a", "b", "/a", "*a", "**/b", "*"]), max_size=5),
    st.from_regex(r"(/[ab]{1,3}){1,4}", fullmatch=True),
)
def test_matching_agrees_with_a_regular_expression(parts, path):
    pattern = "/" + "".join(parts).lstrip("/")
    expression = re.sub(r"\*+", lambda stars: "[^/]*" if stars[0] == "*" else ".*", pattern)
    assert surely_matches([pattern], path) == bool(re.fullmatch(expression, path))
    assert may_match([pattern], path) == any(
        re.fullmatch(expression, x) for x in (path, path + "/")
    )


@pytest.mark.parametrize("broader", ["*", "*.example.com", "api.example.com"])
def test_no_other_rule_lifts_methods_or_paths(broader):
    allow = [broader, READ_ACME | {"ports": [443]}]
    assert reason("GET", "https://api.example.com/repos/acme/x", allow=allow) == "allowed"
    assert reason("POST", "https://api.example.com/repos/acme/x", allow=allow) == "not-allowed"
    assert reason("GET", "https://api.example.com/repos/other", allow=allow) == "not-allowed"


def test_a_wildcard_does_not_open_the_other_web_port_of_a_narrowed_host():
    allow = ["*", "https://api.example.com/repos/**"]
    assert reason("POST", "http://api.example.com/other", allow=allow) == "not-allowed"


def test_a_deny_with_a_path_covers_those_requests_only():
    policy = {"allow": ["api.example.com"], "deny": ["https://api.example.com/admin/**"]}
    assert reason("GET", "https://api.example.com/Admin/x", **policy) == "denied"
    assert reason("GET", "https://api.example.com/x", **policy) == "allowed"


@pytest.mark.parametrize(
    ("denied", "url", "expected"),
    [
        ("https://a.example/upload/**", "http://a.example/upload/x", "denied"),
        ("http://a.example/upload/**", "https://a.example/upload/x", "denied"),
        ("https://a.example:8443/upload/**", "http://a.example:8443/upload/x", "denied"),
        ({"host": "https://a.example", "methods": ["POST"]}, "http://a.example/", "denied"),
        ("https://a.example/upload/**", "http://a.example/other", "allowed"),
        ("https://a.example:8443/upload/**", "https://a.example/upload/x", "allowed"),
        ("http://a.example", "https://a.example/upload/x", "allowed"),
    ],
)
def test_a_denied_request_is_denied_under_the_other_scheme_too(denied, url, expected):
    allow = ["a.example", "http://a.example:8443"]
    assert reason("POST", url, allow=allow, deny=[denied]) == expected


@pytest.mark.parametrize(
    "origin", ["https://a.example", "https://a.example:8443", "http://a.example"]
)
def test_audit_mode_lifts_no_request_rule_of_a_host_that_gets_a_secret(origin):
    def passes(method, **more):
        policy = Policy(mode="audit", allow=[{"host": "a.example", "methods": ["GET"]}], **more)
        rulebook = rulebook_of(policy)
        return decide(rulebook, judge(rulebook, f"{origin}/x", method)[0]).passes

    assert passes("DELETE")
    assert passes("DELETE", secrets={"KEY": {"hosts": ["b.example"]}})
    assert not passes("DELETE", secrets={"KEY": {"hosts": ["a.example"]}})


@pytest.mark.parametrize("origin", ["https://a.example", "http://a.example"])
def test_and_check_says_so(origin):
    """On another port audit mode passes TLS unread, and so with no secret in it."""
    rule, secrets = {"host": "a.example", "methods": ["GET"]}, {"KEY": {"hosts": ["a.example"]}}
    policy = Policy(mode="audit", allow=[rule], secrets=secrets)
    assert not judge(rulebook_of(policy), f"{origin}/x", "DELETE")[1].passes


def test_audit_mode_still_lets_a_secret_reach_a_host_with_no_request_rule():
    policy = Policy(mode="audit", secrets={"KEY": {"hosts": ["a.example"]}})
    assert judge(rulebook_of(policy), "https://a.example/x", "DELETE")[1].passes


@pytest.mark.parametrize("pattern", ["/**/secret{}/**", "/**/*.key{}", "/**a*{}z"])
def test_the_steps_of_matching_do_not_grow_with_the_path(pattern):
    patterns = [pattern.format(number) for number in range(30)]

    def steps(path):
        lines = []
        sys.settrace(lambda *_: lambda *_: lines.append(None))
        try:
            assert not may_match(patterns, path)
        finally:
            sys.settrace(None)
        return len(lines)

    steps("/")  # the patterns are prepared once
    assert steps("/secret/a.key" * 600) < 2 * steps("/secret/a.key" * 6)


@pytest.mark.parametrize("host", ["https://a.example/x:80/**", "https://[fd12::7]/"])
def test_ports_may_stand_beside_a_host_that_names_none(host):
    (rule,) = Policy(deny=[{"host": host, "ports": [9000]}]).deny
    assert rule.ports == (range(9000, 9001),)


def test_a_narrowed_port_is_not_opaque_but_ssh_beside_a_secret_is():
    secrets = {"TOKEN": {"hosts": ["api.example.com"]}}
    allow = [READ_ACME | {"ports": [8443]}, "api.example.com:22", "www.example.com"]
    rulebook = rulebook_of(Policy(allow=allow, secrets=secrets))
    assert not decide(rulebook, Target("tcp", "api.example.com", port=8443)).passes
    assert decide(rulebook, Target("tcp", "api.example.com", port=22)).passes
    assert not needs_inspection(rulebook, Target("tls", "www.example.com", port=443))


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"allow": [READ_ACME | {"methods": []}]}, "empty"),
        ({"allow": [READ_ACME | {"paths": None}]}, "empty"),
        ({"allow": [READ_ACME | {"paths": ["repos"]}]}, "starts with /"),
        ({"allow": ["https://a.example/x?y=1"]}, "no query"),
        ({"deny": [{"host": "https://a.example:8443/x/**", "ports": [9000]}]}, "both in host"),
        ({"allow": [{"host": "https://a.example:443/x", "ports": [9000]}]}, "both in host"),
        ({"allow": [READ_ACME | {"host": "10.0.0.5"}]}, "need a host name"),
        ({"secrets": {"TOKEN": {"hosts": ["http://a.example"]}}}, "over TLS"),
        ({"secrets": {"TOKEN": {"hosts": ["*"]}}}, "named hosts"),
        ({"secrets": {"TOKEN": "sk-pasted-here"}}, "key: value"),
    ],
)
def test_a_rule_that_cannot_be_enforced_is_refused(policy, words):
    with pytest.raises(PolicyError, match=words) as error:
        Policy(**policy)
    assert "sk-pasted" not in str(error.value)
