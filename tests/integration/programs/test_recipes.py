import re

import pytest

from tests.lab import REPOSITORY

POLICIES = re.findall(
    r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/getting-started.md").read_text()
)


@pytest.mark.parametrize("policy", POLICIES, ids=range(len(POLICIES)))
def test_a_recipes_policy_runs_a_command(jail, policy):
    without_sockets = re.sub(r"(?m)^unix_sockets:.*", "", policy)  # the lab has none of those
    done = jail.run(["true"], policy=without_sockets)
    assert done.returncode == 0, done.stderr
