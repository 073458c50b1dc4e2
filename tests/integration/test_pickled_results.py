"""Jails that run in another process: the policy is pickled there, and the outcome back."""

import textwrap

import pytest

from tests.lab import GREETING, PYTHON

PRELUDE = f"""
import multiprocessing, os, subprocess, netjail
from concurrent.futures import ProcessPoolExecutor
from pytest import raises
GREETING = {GREETING!r}
FETCH = ["curl", "-s", "https://api.example.com", "https://evil.example"]
TEXT = dict(capture_output=True, text=True)
pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

def elsewhere(function, *arguments, **options):
    return pool.submit(function, *arguments, **options).result()
"""


@pytest.fixture
def program(direct):
    def run(source):
        done = direct.run([PYTHON, "-P", "-c", PRELUDE + textwrap.dedent(source)])
        assert (done.returncode, done.stderr) == (0, "")

    return run


def test_a_result_comes_back_with_every_field(program):
    program("""
        policy = netjail.Policy(allow=["api.example.com"])
        with netjail.Jail(policy=policy) as jail:
            results = [jail.run(FETCH, **TEXT), netjail.run(FETCH, policy=policy, **TEXT)]
        for done, back in zip(results, elsewhere(list, results), strict=True):
            assert type(back) is netjail.CompletedProcess and vars(back) == vars(done)
            assert [x.details for x in back.events] == [x.details for x in done.events]
            assert (back.stdout, [x.host for x in back.blocked]) == (GREETING, ["evil.example"])
    """)


@pytest.mark.parametrize("proxy", ["none", "http://user:password@spare.example.com:3128"])
def test_a_loaded_policy_works_where_its_file_is_not(program, direct, proxy):
    direct.run("mkdir gone").check_returncode()
    direct.write("gone/p.yaml", f"deny: [evil.example]\nproxy: {proxy}")
    program("""
        policy = netjail.Policy.load("gone/p.yaml")
        os.remove("gone/p.yaml")
        os.rmdir("gone")
        done = elsewhere(netjail.run, ["curl", "https://evil.example"], policy=policy, **TEXT)
        assert [(x.host, x.reason) for x in done.blocked] == [("evil.example", "denied")]
    """)


def test_what_a_run_raises_comes_back(program):
    program("""
        with raises(netjail.PolicyError, match="missing.yaml"):
            elsewhere(netjail.run, ["true"], policy="missing.yaml")
        with raises(netjail.SetupError, match="missing/log"):
            elsewhere(netjail.run, ["true"], log="missing/log")
        with raises(subprocess.CalledProcessError) as failed:
            elsewhere(netjail.run, "echo said; exit 3", shell=True, check=True, **TEXT)
        assert (failed.value.returncode, failed.value.stdout) == (3, "said\\n")
        with raises(subprocess.TimeoutExpired):
            elsewhere(netjail.run, ["sleep", "100"], timeout=0.01)
    """)
