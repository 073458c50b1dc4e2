import pytest
import yaml

from tests.lab import REPOSITORY

EXAMPLES = sorted(REPOSITORY.glob("policies/*.yaml"))
SECRET = "a-real-secret-value"


def secrets_of(policy):
    return dict.fromkeys(yaml.safe_load(policy.read_text()).get("secrets", ()), SECRET)


@pytest.mark.parametrize("policy", EXAMPLES, ids=lambda path: path.name)
def test_an_example_policy_runs_a_command(jail, direct, work, policy):
    direct.run("mkdir project").check_returncode()
    options = {"env": secrets_of(policy), "cwd": work / "project"}
    done = jail.netjail("run", "--policy", policy, "--", "true", **options)
    assert done.returncode == 0, done.stderr
