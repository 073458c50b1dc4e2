"""A policy, a log and a program from netjail 0.1.0 (commit 57ea5b3) keep working."""

from pathlib import Path

from tests.lab import PYTHON

HERE = Path(__file__).parent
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


def test_the_log_is_reported_as_it_was(jail):
    done = jail.netjail("report", "--format", "json", HERE / "log.jsonl")
    assert (done.stdout, done.stderr) == ((HERE / "report.json").read_text(), "")
