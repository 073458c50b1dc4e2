import json
import re
import resource
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.lab import NETJAIL

HOSTILE = [
    "\x1b[2J\x1b]0;title\x07.example",
    "a\n::error::forged",
    "::error::forged",
    "##[error]forged",
    "`x`|[link](https://evil.example)",
    "<script>alert(1)</script>",
    "\u202eelpmaxe.\ud800",
]


def line(event="decision", **fields):
    usual = {"v": 1, "time": "2026-12-25T09:30:00.123Z", "jail": "7f3a9c1e", "event": event}
    usual |= {"verdict": "block", "protocol": "tls", "host": "evil.example", "port": 443}
    return json.dumps(usual | {"reason": "not-allowed"} | fields) + "\n"


ALLOWED = {"verdict": "allow", "reason": "allowed", "host": "api.example.com"}


def test_rows_add_up_across_logs_with_blocked_ones_first(netjail):
    closed = line("close", **ALLOWED, sent=10, received=2048)
    Path("a").write_text(
        line(**ALLOWED, protocol="dns", port=None) + line(**ALLOWED) + closed + line()
    )
    Path("b").write_text(line(count=4) + line(**ALLOWED) + closed)
    assert [row.split() for row in netjail("report", "a", "b").stdout.splitlines()[1:]] == [
        ["block", "evil.example:443", "tls", "not-allowed", "5", "-", "-"],
        ["allow", "api.example.com:443", "tls", "allowed", "2", "20", "B", "4.0", "KiB"],
    ]
    blocked, allowed = json.loads(netjail("report", "a", "b", "--format", "json").stdout)
    assert (blocked["host"], blocked["count"], allowed["received"]) == ("evil.example", 5, 4096)


def test_torn_lines_are_counted_and_unknown_events_skipped(netjail):
    odd = [line()[:40] + "\n", "[1]\n", line(port="x"), "[" * 100_000 + "\n"]
    Path("a").write_text("".join([line(novel=1), line("novel"), *odd, line(), line()[:40]]))
    done = netjail("report", "a", "--format", "json")
    assert done.returncode == 0
    assert [row["count"] for row in json.loads(done.stdout)] == [2]
    assert "skipped 5 lines" in done.stderr


def test_a_missing_log_is_an_error(netjail):
    done = netjail("report", "missing")
    assert done.returncode == 125
    assert "missing" in done.stderr


@pytest.mark.parametrize("layout", ["text", "markdown", "json", "github"])
def test_hostile_names_stay_text(netjail, layout):
    Path("a").write_text("".join(line(host=text) + line(reason=text) for text in HOSTILE))
    output = netjail("report", "a", "--format", layout).stdout
    assert "forged" in output
    assert output.isascii()
    assert not re.search(r"[\x00-\x09\x0b-\x1f<>]|::error::|##\[|\]\(", output)
    if layout == "markdown":
        assert {(row.count("|"), row.count("`")) for row in output.splitlines()[2:]} == {(8, 8)}


def test_annotations_leave_out_what_does_not_fail_a_step(netjail):
    quiet = line(host="a.example", ignored=True) + line(reason="quic") + line(**ALLOWED)
    Path("a").write_text(line() + line(verdict="would-block", host="new.example") + quiet)
    assert netjail("report", "a", "--format", "github").stdout.splitlines() == [
        "::error title=netjail::blocked evil.example:443 (tls, not-allowed, 1x)",
        "::warning title=netjail::would block new.example:443 (tls, not-allowed, 1x)",
    ]


def test_follow_waits_for_the_rest_of_a_line(tmp_path):
    with open(tmp_path / "a", "w", buffering=1) as log:
        later = line(host="later.example")
        print(line() + later[:30], end="", file=log, flush=True)
        command = [NETJAIL, "report", "--follow", log.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
            try:
                assert "evil.example:443" in follower.stdout.readline()
                log.write(later[30:])
                assert "later.example:443" in follower.stdout.readline()
            finally:
                follower.kill()


def rows_by(netjail, by, *logs):
    report = json.loads(netjail("report", *logs, "--by", by, "--format", "json").stdout)
    return [(row["labels"], row["count"]) for row in report]


def test_labels_group_the_logs_of_many_machines(netjail):
    Path("a").write_text(line(labels={"node": "a", "task": "x y"}, count=2) + line())
    Path("b").write_text(
        line(labels={"task": "x y", "node": "b"}) + line(labels={"task": "z", "node": "b"})
    )
    assert rows_by(netjail, "label:task", "a", "b") == [
        ({"task": "x y"}, 3),
        ({"task": "z"}, 1),
        ({}, 1),
    ]
    assert rows_by(netjail, "label", "a", "b") == rows_by(netjail, "label:node,task", "a", "b")
    assert len(rows_by(netjail, "label", "a", "b")) == 4
    text = netjail("report", "a", "b", "--by", "label:node").stdout
    assert [row.split()[0] for row in text.splitlines()] == ["LABELS", "node=a", "node=b", "-"]


@pytest.mark.parametrize("layout", ["text", "markdown", "github"])
def test_hostile_labels_stay_text(netjail, layout):
    Path("a").write_text("".join(line(labels={text: text}) for text in HOSTILE) + line(labels=[1]))
    output = netjail("report", "a", "--by", "label", "--format", layout).stdout
    assert "forged" in output
    assert output.isascii()
    assert not re.search(r"[\x00-\x09\x0b-\x1f<>]|::error::|##\[|\]\(", output)


@pytest.mark.parametrize("by", ["task", "label:", "label:a b", "program:curl"])
def test_an_unknown_grouping_is_refused(netjail, by):
    Path("a").touch()
    done = netjail("report", "a", "--by", by)
    assert done.returncode == 125
    assert "label" in done.stderr


def test_there_may_be_more_logs_than_descriptors(netjail):
    names = [f"{number}.jsonl" for number in range(100)]
    for name in names:
        Path(name).write_text(line())
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (32, 32))
    (row,) = json.loads(netjail("report", *names, "--format", "json", preexec_fn=few).stdout)
    assert row["count"] == 100
