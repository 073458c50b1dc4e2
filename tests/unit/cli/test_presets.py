import pytest

from netjail.config.model import Policy, effective, rulebook_of
from netjail.config.presets import preset_names
from netjail.policy.dry_run import judge

SERVICES = ["anthropic", "gemini", "github", "github-read", "huggingface", "openai"]
AGENTS = {"claude-code": "anthropic", "codex": "openai", "gemini-cli": "gemini"}


def test_presets_are_listed_shown_and_valid(netjail):
    listed = [line.split()[0] for line in netjail("presets").stdout.splitlines()]
    assert listed == preset_names() == sorted([*SERVICES, *AGENTS, "browser-noise", "npm", "pip"])
    assert "api.github.com" in netjail("presets", "GitHub").stdout
    assert all(effective(Policy(presets=[name])).allow for name in [*SERVICES, *AGENTS])


@pytest.mark.parametrize(("agent", "api"), AGENTS.items())
def test_an_agents_preset_allows_its_api_and_ignores_its_noise(agent, api):
    policy = effective(Policy(presets=[agent]))
    (api_rule,) = effective(Policy(presets=[api])).allow
    assert api_rule.host in {rule.host for rule in policy.allow}
    assert policy.ignore


def test_browser_noise_allows_nothing():
    policy = effective(Policy(presets=["browser-noise"]))
    assert policy.ignore
    assert not policy.allow


def test_no_host_of_github_read_takes_an_upload():
    policy = effective(Policy(presets=["github-read"]))
    assert len(policy.allow) == len(effective(Policy(presets=["github"])).allow)
    for rule in policy.allow:
        url = f"https://{rule.host}/repos/site/archive/main.zip"
        verdicts = [judge(rulebook_of(policy), url, x)[1].passes for x in ("GET", "POST", "PUT")]
        assert verdicts == [True, False, False], url
