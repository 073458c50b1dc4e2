"""Audit mode, `ignore` and `--fail-on-block`."""

import pytest

from tests.integration.commands import curl, one_after_another, talk
from tests.lab import EVIL, GREETING, METADATA, PRIVATE, WEB, echo

AUDIT = ["--mode", "audit"]
FAIL = ["--fail-on-block"]


def test_unlisted_public_hosts_pass_and_are_logged(jail, world):
    world.serve(EVIL.v4, 4444, echo)
    fetches = curl("https://evil.example/", f"http://{WEB.v4}/")
    command = one_after_another(fetches, ["sh", "-c", "echo hi | nc -4N evil.example 4444"])
    done = jail.run(command, options=[*AUDIT, *FAIL])
    assert (done.returncode, done.stdout) == (0, GREETING * 2 + "hi\n")
    passed = {
        (x.host, x.port, x.reason) for x in done.select(event="decision", verdict="would-block")
    }
    assert passed >= {
        ("evil.example", 443, "not-allowed"),
        ("evil.example", 4444, "not-allowed"),
        (None, 80, "no-name"),
    }
    assert "would block evil.example" in done.stderr
    assert done.blocked == []


@pytest.mark.parametrize(
    ("url", "reason", "spared"),
    [
        (f"http://{METADATA.v4}/", "metadata", METADATA),
        (f"http://{PRIVATE.v4}/", "private", PRIVATE),
        ("http://internal.example.com/", "private", PRIVATE),
        ("http://evil.example/", "denied", EVIL),
    ],
)
def test_audit_mode_still_blocks(assert_blocked, url, reason, spared):
    policy = "mode: audit\ndeny: [evil.example]"
    assert_blocked(curl(url), policy=policy, because={"reason": reason}, spares=spared)


def test_audit_mode_still_refuses_a_denied_name_on_an_unlisted_port(jail, world):
    world.serve_site(WEB.v4, 8080)
    request = b"GET / HTTP/1.1\r\nHost: evil.example\r\n\r\n"
    done = jail.run(talk(WEB.v4, 8080, request), policy="mode: audit\ndeny: [evil.example]")
    assert done.refusals(host="evil.example", reason="denied")
    assert world.seen.requests == []


@pytest.mark.parametrize(("then", "status"), [("true", 123), ("exit 7", 7)])
def test_fail_on_block_turns_only_success_into_123(jail, then, status):
    assert jail.run(f"curl -s evil.example; {then}", options=FAIL).returncode == status


def test_an_ignored_host_is_blocked_and_logged_but_nothing_more(jail, world):
    done = jail.run(
        "curl -s evil.example || echo failed", policy="ignore: [evil.example]", options=FAIL
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "failed\n", "")
    assert done.refusals(host="evil.example", ignored=True)
    assert world.seen.packets == []


def test_quic_to_an_allowed_host_does_not_fail_the_run(jail):
    command = "echo x | socat - UDP4:api.example.com:443; true"
    done = jail.run(command, allow=["api.example.com"], options=FAIL)
    assert done.refusals(reason="quic")
    assert (done.returncode, done.messages) == (0, [])
