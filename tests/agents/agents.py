"""How each agent is started. docs/agents.md gives the same commands."""

from pathlib import Path
from typing import NamedTuple

from tests.agents.mock_apis import Anthropic, Gemini, MockApi, OpenAi
from tests.lab import REPOSITORY

INSTALLED = REPOSITORY / ".cache/agents"
GEMINI_SETTINGS = '{"tools": {"exclude": ["web_fetch", "google_web_search"]}}'


class Agent(NamedTuple):
    name: str
    program: str
    unattended: str  # the arguments that run one prompt and ask nothing
    api: type[MockApi]
    key_variable: str
    state_variable: str

    @property
    def policy(self) -> Path:
        return REPOSITORY / f"policies/{self.name}.yaml"

    @property
    def state_folder(self) -> str:
        return f".{self.program}-jail"


CLAUDE_CODE = Agent(
    "claude-code",
    "claude",
    "--dangerously-skip-permissions --output-format stream-json --verbose -p work",
    Anthropic,
    "ANTHROPIC_API_KEY",
    "CLAUDE_CONFIG_DIR",
)
CODEX = Agent(
    "codex",
    "codex",
    "exec --sandbox danger-full-access -c web_search=disabled --json work",
    OpenAi,
    "CODEX_API_KEY",
    "CODEX_HOME",
)
GEMINI_CLI = Agent(
    "gemini-cli",
    "gemini",
    "--yolo --skip-trust --model gemini-2.5-pro -p work",
    Gemini,
    "GEMINI_API_KEY",
    "GEMINI_CLI_HOME",
)
AGENTS = [CLAUDE_CODE, CODEX, GEMINI_CLI]
