"""Policies, logs and programs from netjail 0.1.0 (commit 57ea5b3) and from 8c7a021 keep working."""

from pathlib import Path

import pytest

from tests.lab import PYTHON
from tests.lab.jail import read_log

HERE = Path(__file__).parent
WITH_FILES = HERE / "with_files"
TARGETS = {
    "v4.example.com": "allow",
    "github.com": "allow",
    "a.example.net": "allow",
    "uploads.example.net": "block",
    "https://ci.example.com:8443": "allow",
    "git.example.com:22": "allow",
    "10.1.2.3:5432": "allow",
    "localhost:11434": "allow",
    "internal.example.com:8005": "allow",
    "https://www.example.com/open/a": "allow",
    "https://www.example.com/shut": "block",
    "https://nginx.example.com/upload/a": "block",
}


def test_the_program_runs_under_the_policy(direct):
    command = [PYTHON, HERE / "program.py", HERE / "policy.yaml", "log.jsonl"]
    done = direct.run(command, env={"KEY": "sk-lab-0123456789"})
    assert done.stdout == "as released\n", done.stderr


def test_the_policy_opens_whole(jail):
    done = jail.netjail("check", "--policy", HERE / "policy.yaml", *TARGETS)
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(TARGETS.values())


def test_the_jail_program_runs_under_the_policy_with_files_and_its_hash_is_kept(
    direct, world, work
):
    done = direct.run([PYTHON, WITH_FILES / "program.py", WITH_FILES / "policy.yaml", "log.jsonl"])
    assert done.stdout == "as released\n", done.stderr
    assert world.seen.requests[0].headers["X-Api-Key"] == "sk-lab-0123456789"
    now, then = (read_log(folder / "log.jsonl")[0] for folder in (work, WITH_FILES))
    assert now.policy_hash == then.policy_hash


@pytest.mark.parametrize(
    ("report", "options"),
    [
        (HERE / "report.json", ["--format=json"]),
        (WITH_FILES / "report.json", ["--format=json"]),
        (WITH_FILES / "report-by-program.md", ["--format=markdown", "--by=program"]),
    ],
)
def test_the_log_is_reported_as_it_was(jail, report, options):
    done = jail.netjail("report", *options, report.with_name("log.jsonl"))
    assert (done.stdout, done.stderr) == (report.read_text(), "")
