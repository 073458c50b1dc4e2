import pytest

from tests.lab import REPOSITORY

EXAMPLES = sorted(REPOSITORY.glob("policies/*.yaml"))


@pytest.mark.parametrize("policy", EXAMPLES, ids=lambda path: path.name)
def test_an_example_policy_runs_a_command(jail, policy):
    done = jail.netjail("run", "--policy", policy, "--", "true")
    assert done.returncode == 0, done.stderr
