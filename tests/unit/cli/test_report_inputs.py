"""`report` reads logs as they are kept, and never passes off a bad one as a quiet run."""

import gzip
import json
from pathlib import Path

import pytest

from tests.unit.cli.test_report import ALLOWED, line

LOG = "".join(line(host=f"h{number}.example") for number in range(300)).encode()
PACKED = gzip.compress(LOG)


def rows(netjail, *words):
    return json.loads(netjail("report", "--format", "json", *words).stdout)


def test_a_compressed_log_is_read(netjail):
    Path("a").write_bytes(LOG * 2)
    Path("a.1.gz").write_bytes(PACKED * 2)  # as when two are appended
    assert rows(netjail, "a.1.gz") == rows(netjail, "a") != []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.gz", PACKED[:-20], "cut off or damaged"),
        ("damaged.gz", PACKED[:10] + b"\xff" * 9 + PACKED[19:], "cut off or damaged"),
        ("plain.gz", LOG, "cut off or damaged"),
        ("packed.jsonl", PACKED, "no line of it is an event"),
        ("policy.yaml", b"allow: [a.example]\n", "no line of it is an event"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_fails_the_report(netjail, name, content, cause):
    Path("good").write_bytes(LOG)
    Path(name).write_bytes(content)
    done = netjail("report", "good", name)
    assert (done.returncode, done.stdout) == (125, "")
    assert name in done.stderr
    assert cause in done.stderr


def test_an_empty_log_is_an_error_unless_another_has_events(netjail):
    Path("rotated").touch()
    Path("quiet").write_text(line("start"))
    done = netjail("report", "rotated")
    assert (done.returncode, done.stdout, "empty" in done.stderr) == (125, "", True)
    assert rows(netjail, "rotated", "quiet") == []


def test_a_connection_that_reached_the_other_loopback_is_one_row(netjail):
    def local(event, address, flow, **fields):
        where = {"host": None, "address": address, "port": 8765, "flow": flow}
        return line(event, **ALLOWED | where, **fields)

    opened = local("decision", "::1", 1) + local("decision", "127.0.0.1", 2)
    closed = local("close", "127.0.0.1", 2, sent=2) + local("close", "127.0.0.1", 1, sent=1)
    Path("a").write_text(opened + closed)
    assert [(row["address"], row["count"], row["sent"]) for row in rows(netjail, "a")] == [
        ("127.0.0.1", 1, 2),
        ("::1", 1, 1),
    ]


def test_a_programs_name_is_shown_as_it_is_spelt(netjail):
    program = "/app/node_modules/@scope/tool/g++"
    Path("a").write_text(line(process="g++", program=program))
    [row] = rows(netjail, "a", "--by", "program")
    assert (row["process"], row["program"]) == ("g++", program)
    # In a code span, an @ mentions nobody.
    assert f"| `{program}` |" in netjail("report", "a", "--by=program", "--format=markdown").stdout
