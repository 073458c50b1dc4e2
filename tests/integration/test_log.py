"""The log's format, which scripts depend on."""

import stat
from datetime import UTC, datetime, timedelta

from tests.integration.commands import ask, curl, one_after_another
from tests.lab import METADATA, RESOLVER, WEB, read_log, wait_until

NAME = "api.example.com"
DECISION_FIELDS = {"verdict", "protocol", "host", "address", "port", "reason", "rule"}


def test_a_run_is_logged_from_start_to_exit(jail):
    done = jail.run(curl(f"https://{NAME}/", "https://evil.example/"), allow=[NAME])
    kinds = [event.event for event in done.events]
    assert (kinds[0], kinds[-1]) == ("start", "exit")
    assert set(kinds[1:-1]) == {"dial", "decision", "close"}
    assert {(event.v, event.jail) for event in done.events} == {(1, done.events[0].jail)}
    for event in done.events:
        assert event.time.endswith("Z")
        assert abs(datetime.fromisoformat(event.time) - datetime.now(UTC)) < timedelta(hours=1)
    for decision in done.select(event="decision"):
        assert decision.keys() >= DECISION_FIELDS


def test_an_allowed_connection_is_logged_with_its_address_and_rule(jail, family):
    name = f"v{family}.example.com"
    done = jail.run(curl(f"https://{name}/"), allow=["*.example.com"])
    (decision,) = done.select(event="decision", protocol="tls")
    assert {field: decision[field] for field in DECISION_FIELDS} == {
        "verdict": "allow",
        "protocol": "tls",
        "host": name,
        "address": WEB.address(family),
        "port": 443,
        "reason": "allowed",
        "rule": "*.example.com",
    }


def test_unknown_fields_are_null(jail):
    (refusal,) = jail.run(ask(RESOLVER.v4, "evil.example")).blocked
    assert (refusal.address, refusal.port, refusal.rule) == (None, None, None)


def test_close_counts_the_bytes_each_way(jail):
    fetch = curl("--data-binary", "@-", f"https://{NAME}/bytes/300000")
    (close,) = jail.run(fetch, allow=[NAME], input="x" * 100_000).select(event="close")
    assert close.host == NAME
    assert 100_000 < close.sent < 110_000
    assert 300_000 < close.received < 310_000


def test_only_its_owner_can_read_the_log(jail, direct):
    status = jail.run(["true"], umask=0).log.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o600, direct.uid)


def test_no_query_header_or_body_is_logged(jail):
    secrets = "-H", "Authorization: Bearer hunter2", "--data", "hunter2"
    url = f"http://{NAME}/?token=hunter2"
    script = one_after_another(
        curl(*secrets, url),
        curl(*secrets, "-H", "Host: evil.example", url),
        curl(*secrets, "--request-target", url, url),
    )
    done = jail.run(script, allow=[NAME])
    assert {event.reason for event in done.select(protocol="http", event="decision")} == {
        "allowed",
        "not-allowed",
        "malformed",
    }
    assert "hunter2" not in done.log.read_text() + done.stderr


def test_lines_are_written_as_things_happen(jail):
    running = jail.popen(one_after_another(curl(f"http://{METADATA.v4}/"), ["cat"]))
    wait_until(lambda: any(event.get("reason") == "metadata" for event in running.events), "a line")
    assert running.process.poll() is None


def test_jails_can_share_a_log(jail, work):
    log = work / "shared.jsonl"
    for running in [jail.popen(curl("https://evil.example/"), log=log) for _ in range(3)]:
        running.finish()
    events = read_log(log)
    jails = {event.jail for event in events}
    assert len(jails) == 3
    for kind in "start", "decision", "exit":
        assert {event.jail for event in events if event.event == kind} == jails


def test_repeats_are_folded_but_all_counted(jail):
    done = jail.run(ask(RESOLVER.v4, *["evil.example"] * 300))
    assert done.refusals(host="evil.example") == 300
    assert len(done.blocked) < 30


def test_repeats_that_the_ruleset_rejects_are_all_counted(jail):
    done = jail.run(curl(*[f"http://{METADATA.v4}/"] * 50))
    assert done.refusals(address=METADATA.v4, reason="metadata") == 50


def test_every_line_carries_the_labels(jail):
    script = curl(f"https://{NAME}/", *["https://evil.example/"] * 3)
    done = jail.run(script, options=["--label", "task=17", "--label", "node=a b"], allow=[NAME])
    assert {"start", "dial", "decision", "close", "exit"} <= {event.event for event in done.events}
    assert all(event.labels == {"task": "17", "node": "a b"} for event in done.events)


def test_every_log_that_is_named_gets_every_line(jail, work):
    second = work / "second.jsonl"
    done = jail.run(curl("https://evil.example/"), options=["--log", second])
    assert done.refusals(host="evil.example")
    assert second.read_text() == done.log.read_text()
