import gc
import tracemalloc
from ipaddress import ip_address

import pytest

from netjail.policy.decision import decide
from netjail.policy.spelling import rule_as_hint
from netjail.policy.suggestion import suggest
from netjail.policy.target import Target
from tests.unit.relay.rig import PRIVATE, rulebook_for

NAME = "a.example.com"
READ_ANY = {"host": "*.example.com", "methods": ["GET"]}
POST = Target("tls", NAME, None, 443, "POST", "/x")
INWARD = Target("tls", NAME, ip_address(PRIVATE), 443)


@pytest.mark.parametrize(
    ("allow", "target", "expected"),
    [
        ([], Target("dns", NAME), NAME),
        ([], Target("tls", NAME, None, 443), NAME),
        ([], Target("tcp", NAME, None, 22), f"{NAME}:22"),
        ([], Target("tls", NAME, None, 8443), f"https://{NAME}:8443"),
        ([], Target("tcp", None, ip_address(PRIVATE), 5432), f"{PRIVATE}:5432"),
        ([], Target("tcp", None, ip_address("::1"), 5432), "localhost:5432"),
        ([NAME], INWARD, f"{{host: {NAME}, private: true}}"),
        ([READ_ANY | {"host": NAME}], POST, f'{{host: {NAME}, methods: [POST], paths: ["/x"]}}'),
        # A narrower rule would outrank the wildcard, and stop this host's GETs.
        ([READ_ANY], POST, f"{{host: {NAME}, methods: [GET, POST]}}"),
        # A plain one would lift its methods.
        ([READ_ANY], INWARD, f"{{host: {NAME}, private: true, methods: [GET]}}"),
        ([READ_ANY | {"ports": [443]}], Target("http", NAME, None, 80), f"{NAME}:80"),
        ([], Target("tcp", None, ip_address("169.254.169.254"), 80), None),
        ([], Target("udp", NAME, None, 123), f"udp://{NAME}:123"),
        ([], Target("tls", "a.localhost", None, 443), None),
        ([READ_ANY], POST._replace(path="/" + "x" * 200), None),
        ([READ_ANY], POST._replace(path="/https://evil.example/"), None),
        ([READ_ANY], POST._replace(path="/::error::x"), None),
        ([READ_ANY | {"paths": [f"/{number}" for number in range(10)]}], POST, None),
        (
            [f"*.example.com:{port}" for port in range(1000, 1201)],
            Target("tcp", NAME, None, 22),
            None,
        ),
    ],
)
def test_suggestion(allow, target, expected):
    rulebook = rulebook_for(allow=allow)
    rule = suggest(rulebook, target, decide(rulebook, target).reason)
    assert (rule and rule_as_hint(rule)) == expected


def test_no_rule_is_suggested_for_the_proxy_itself():
    rulebook = rulebook_for(proxy="http://proxy.example:3128")
    assert suggest(rulebook, Target("tcp", "proxy.example", None, 3128), "not-allowed") is None


def test_suggesting_keeps_nothing_of_the_jails_paths():
    rulebook = rulebook_for(allow=[f"https://{NAME}/open/**"])

    def memory_after(numbers):
        for number in numbers:
            assert suggest(rulebook, POST._replace(path=f"/{number:0150}"), "not-allowed")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = memory_after(range(30))
        assert memory_after(range(30, 130)) - before < 100_000
    finally:
        tracemalloc.stop()
