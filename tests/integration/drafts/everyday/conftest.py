import pytest

from tests.integration.drafts.test_agent_command import agents, terminal  # noqa: F401
from tests.integration.mirror import Mirror
from tests.integration.programs.conftest import (  # noqa: F401
    as_an_ordinary_user,
    mirror,
    mount_in_lab,
    ssh_settings,
)
from tests.lab import SPARE


@pytest.fixture
def project(as_an_ordinary_user, project):  # noqa: F811
    """sshd's fixture changes the user, which must happen before the project is made."""
    return project


@pytest.fixture
def agent(netjail):
    """`netjail agent claude`, with a shell in the agent's place."""

    def run(script, *options, **more):
        return netjail("agent", "claude", *options, "--", f"set -e; {script}", **more)

    return run


@pytest.fixture
def github(lab, world):
    """The address of a repository on a mock of that host."""
    host = Mirror(lab)
    world.dns.set("github.com", SPARE.v4)
    host.serve(SPARE.v4, 443, lab.ca.server_context("github.com"))
    host.add_repository()
    return "https://github.com/sample.git"
