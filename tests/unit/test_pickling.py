"""Policies, events and errors go through pickle, as a process pool or Ray sends them."""

import pickle
import subprocess
import sys

import pytest

from netjail import Event, NetjailError, Policy, PolicyError, SetupError
from netjail.client.command import JailEnded
from netjail.config.model import effective, plan_of
from netjail.host.diagnosis import Diagnosis
from netjail.linux.steps import Step, StepFailed

EVERY_KEY = {
    "version": 1,
    "mode": "audit",
    "extends": [],
    "presets": ["github"],
    "allow": [
        "*.example.com",
        "10.1.0.0/16:5432-5440",
        "udp://time.example.com:123",
        {"host": "api.example.com", "methods": ["GET"], "paths": ["/v1/**"], "max_upload": "1MB"},
    ],
    "deny": ["old.example.com"],
    "ignore": ["telemetry.example.com"],
    "publish": ["8080:3000", "auto"],
    "unix_sockets": ["$SSH_AUTH_SOCK"],
    "files": {
        "write": ["."],
        "read_only": [".git/"],
        "hide": [{"path": "~/.ssh", "optional": True}],
    },
    "env": {"keep": ["APP_*"], "set": {"CI": "1"}},
    "inspect": True,
    "nested_sandboxes": True,
    "proxy": "http://user:password@proxy.example.com:3128",
    "trust_proxy": True,
    "fake_ip_ranges": ["198.18.0.0/15"],
    "secrets": {"TOKEN": {"hosts": ["api.example.com"], "require": True}},
    "limits": {"connections": 10, "upload": "1GB"},
}
STEP_FAILED = StepFailed(Step.PROCESS, "too many processes", 11)
ERRORS = [
    NetjailError("a cause; a fix"),
    PolicyError("p.yaml:2: a cause; a fix"),
    SetupError("a cause; a fix"),
    STEP_FAILED,
    Diagnosis(STEP_FAILED, "a fix"),
    JailEnded("7f3a9c1e"),
]


def in_a_fresh_process(expression, value):
    """That process has imported nothing of netjail's when the value arrives."""
    source = f"""import pickle, sys
value = pickle.load(sys.stdin.buffer)
from netjail.config.model import effective, plan_of
pickle.dump({expression}, sys.stdout.buffer)"""
    command = [sys.executable, "-W", "error", "-c", source]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(value)))


@pytest.fixture
def policies(tmp_path):
    (tmp_path / "base.yaml").write_text("allow: [api.example.com]\nfiles: {write: [.]}")
    (tmp_path / "p.yaml").write_text("extends: [base.yaml]\npresets: [github]")
    return [Policy(), Policy(**EVERY_KEY), Policy.load(tmp_path / "p.yaml")]


def test_the_sample_policy_has_every_key():
    assert EVERY_KEY.keys() == Policy.model_fields.keys()


def test_a_policy_comes_back_equal_and_has_the_same_hash_there(policies):
    there = "[(each, plan_of(effective(each)).digest) for each in value]"
    here = [(each, plan_of(effective(each)).digest) for each in policies]
    assert in_a_fresh_process(there, policies) == here


def test_an_event_comes_back_equal_with_its_details():
    event = Event(event="decision", host="evil.example", count=2, details={"parents": ["sh"]})
    back = in_a_fresh_process("value", event)
    assert (back, back.details) == (event, event.details)  # == leaves the details out


def test_an_error_comes_back_with_its_type_message_and_fields():
    def facts(errors):
        return [(type(error), error.args, vars(error)) for error in errors]

    assert facts(in_a_fresh_process("value", ERRORS)) == facts(ERRORS)
