"""The real agents, and the arguments with which each runs one prompt and asks nothing."""

from typing import NamedTuple

from tests.agents.mock_apis import Anthropic, Gemini, MockApi, OpenAi
from tests.lab import REPOSITORY

INSTALLED = REPOSITORY / ".cache/agents"
GEMINI_SETTINGS = '{"tools": {"exclude": ["web_fetch", "google_web_search"]}}'


class Agent(NamedTuple):
    name: str
    unattended: str
    api: type[MockApi]
    key_variable: str


CLAUDE_CODE = Agent(
    "claude",
    "--dangerously-skip-permissions --output-format stream-json --verbose -p work",
    Anthropic,
    "ANTHROPIC_API_KEY",
)
CODEX = Agent("codex", "exec --json work", OpenAi, "CODEX_API_KEY")
GEMINI_CLI = Agent(
    "gemini", "--yolo --skip-trust --model gemini-2.5-pro -p work", Gemini, "GEMINI_API_KEY"
)
AGENTS = [CLAUDE_CODE, CODEX, GEMINI_CLI]
