import pytest

from tests.agents.agents import AGENTS, INSTALLED
from tests.integration.conftest import direct, jail, work, world  # noqa: F401
from tests.lab import require


@pytest.fixture(params=AGENTS, ids=lambda agent: agent.name)
def agent(request):
    return request.param


@pytest.fixture
def project(direct):  # noqa: F811
    """An empty repository, in a HOME that no agent has used, with the agents on the PATH."""
    assert (INSTALLED / "installed").exists(), "run scripts/setup agents first"
    path = direct.environment["PATH"]
    direct.environment["PATH"] = f"{INSTALLED}/node/bin:{INSTALLED}/node_modules/.bin:{path}"
    direct.write(".gitconfig", "[user]\nname = Agent\nemail = agent@example.com\n")
    direct.run([require("git"), "init", "project"]).check_returncode()
    return direct.work / "project"
