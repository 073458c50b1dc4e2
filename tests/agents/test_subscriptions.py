"""Each real agent works with a made-up login, through the service on its subscription's host."""

import base64
import json
import subprocess
from contextlib import closing
from datetime import UTC, datetime

from tests.agents.mock_apis import DONE, EDIT, Anthropic, Gemini, OpenAi
from tests.agents.test_accounts_and_tools import ENTER, answer
from tests.agents.test_unattended import PATIENCE
from tests.integration.terminal import Terminal
from tests.lab import SPARE
from tests.lab.jail import Running

NEVER = 4_000_000_000  # in seconds since 1970
_ACCOUNT = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}
_CLAIMS = json.dumps({"exp": NEVER, "https://api.openai.com/auth": _ACCOUNT}).encode()
_JWT = f"e30.{base64.urlsafe_b64encode(_CLAIMS).decode().rstrip('=')}.c2ln"
_WORKSPACE = {
    "id": "account",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
LOGINS = {
    "claude": {
        ".claude/.credentials.json": {
            "claudeAiOauth": {
                "accessToken": "token",
                "refreshToken": "token",
                "expiresAt": NEVER * 1000,
                "scopes": ["user:inference", "user:profile"],
                "subscriptionType": "max",
            }
        }
    },
    "codex": {
        ".codex/auth.json": {
            "tokens": {
                "id_token": _JWT,
                "access_token": _JWT,
                "refresh_token": "token",
                "account_id": "account",
            },
            "last_refresh": datetime.now(UTC).isoformat(),
        }
    },
    "gemini": {
        ".gemini/oauth_creds.json": {"access_token": "token", "expiry_date": NEVER * 1000},
        ".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}},
    },
}


class ChatGpt(OpenAi):
    host = "chatgpt.com"
    other_answer = 200, json.dumps({"accounts": [_WORKSPACE]})


class CodeAssist(Gemini):
    host = "cloudcode-pa.googleapis.com"
    other_answer = (
        200,
        json.dumps(
            {
                "currentTier": {"id": "free-tier"},
                "cloudaicompanionProject": "project",
                "scope": "all",
                "expires_in": 3600,
            }
        ),
    )

    def events(self, request):
        for event in super().events(request["request"]):
            yield {"response": event} if isinstance(event, dict) else event


def test_it_works_with_a_login(agent, netjail, lab, world, direct, work, project):
    kind = {"claude": Anthropic, "codex": ChatGpt, "gemini": CodeAssist}[agent.name]
    api = kind(project / "notes.txt", "cat notes.txt")
    hosts = api.host, "oauth2.googleapis.com"
    for host in hosts:
        world.dns.set(host, SPARE.v4)
    world.serve(SPARE.v4, 443, api.serve, lab.ca.server_context(*hosts))
    direct.run(f"mkdir -p .{agent.name} .config/netjail").check_returncode()
    for path, content in LOGINS[agent.name].items():
        direct.write(path, json.dumps(content))
    policy = {"files": {"copy_in": [f"~/{path}" for path in LOGINS[agent.name]]}}
    direct.write(f".config/netjail/{agent.name}.yaml", json.dumps(policy))

    log = work / "log.jsonl"
    words = [netjail, "agent", agent.name, "--log", log, "--", *agent.unattended.split()]
    process = direct.popen(words, cwd=project, stdin=subprocess.DEVNULL)
    done = Running(process, log).finish(timeout=PATIENCE)
    assert DONE in done.stdout, done.stderr
    assert EDIT.strip() in api.command_output
    assert done.select(host=api.host, action="generate")
    assert not [line for line in done.messages if "blocked" in line]


class ClaudeLogin(Anthropic):
    other_answer = (
        200,
        json.dumps(
            {
                "access_token": "token",
                "refresh_token": "token",
                "expires_in": 36_000,
                "scope": "user:inference user:profile",
                "account": {"uuid": "account", "email": "a@example.com"},
                "organization": {"uuid": "organization", "organization_type": "claude_max"},
            }
        ),
    )


def test_claude_code_logs_in_from_inside_the_jail(netjail, lab, world, direct, work, project):
    api = ClaudeLogin(project / "notes.txt", "cat notes.txt")
    hosts = api.host, "platform.claude.com", "claude.ai", "claude.com"
    for host in hosts:
        world.dns.set(host, SPARE.v4)
    world.serve(SPARE.v4, 443, api.serve, lab.ca.server_context(*hosts))
    log = work / "log.jsonl"
    words = [netjail, "agent", "claude", "--log", log]
    with closing(Terminal(direct, words, cwd=project, env={"TERM": "xterm"})) as screen:
        screen.resize(50, 200)
        answer(screen, "Dark mode", ENTER)
        answer(screen, "login method", ENTER)
        answer(screen, "Paste code", "code#state", ENTER)
        answer(screen, "Login successful")
    # Only the user's own browser opens claude.ai.
    assert {x for x in api.asked if api.host not in x} == {
        "GET platform.claude.com/v1/oauth/hello",
        "POST platform.claude.com/v1/oauth/token",
    }
    assert "claude.ai" not in log.read_text()


class CodexLogin(OpenAi):
    host = "auth.openai.com"
    other_answer = (
        200,
        json.dumps(
            dict.fromkeys(("device_auth_id", "user_code", "authorization_code"), "code")
            | dict.fromkeys(("code_challenge", "code_verifier", "refresh_token"), "code")
            | {"interval": "1", "id_token": _JWT, "access_token": _JWT}
        ),
    )


def test_codex_logs_in_and_out_from_inside_the_jail(netjail, lab, world, direct, work, project):
    api = CodexLogin(project / "notes.txt", "cat notes.txt")
    world.dns.set(api.host, SPARE.v4)
    world.serve(SPARE.v4, 443, api.serve, lab.ca.server_context(api.host))
    for command in "login --device-auth", "logout":
        log = work / f"{command[:5]}.jsonl"
        words = [netjail, "agent", "codex", "--log", log, "--", *command.split()]
        process = direct.popen(words, cwd=project, stdin=subprocess.DEVNULL)
        done = Running(process, log).finish(timeout=PATIENCE)
        assert "Successfully logged" in done.stdout + done.stderr
        assert not done.select(host=api.host, verdict="block")
    assert {x.partition(api.host)[2] for x in api.asked} == {
        *("/api/accounts/deviceauth/usercode", "/api/accounts/deviceauth/token"),
        *("/oauth/token", "/oauth/revoke"),
    }
