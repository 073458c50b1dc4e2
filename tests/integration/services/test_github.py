"""gh itself, against a mock that has the API's name in the lab."""

import pytest

from tests.integration.services.mock_api import MockApi
from tests.integration.services.mock_forge import GitHubApi, as_json
from tests.lab import require

RULE = "{host: api.github.com, service: github, repos: [acme/site], write: [pull_requests, issues]}"
POLICY = f"presets: [github-read]\nallow: [{RULE}]"
ENV = {"GH_TOKEN": "made-up", "GH_NO_UPDATE_NOTIFIER": "1"}
CREATE = "gh pr create --head agent/x --base main --title New --body Text"
COMMENT = "gh issue comment 1 --body Text"


@pytest.fixture
def api(lab, world):
    require("gh")
    api = MockApi(lab, "api.github.com")
    api.answer = GitHubApi()
    return api


def test_the_preset_lets_gh_read(jail, api):
    script = "gh pr list -R any/repo && gh api repos/any/repo"
    done = jail.run(script, policy="presets: [github-read]", env=ENV)
    assert (done.returncode, done.blocked, "An old one" in done.stdout) == (0, [], True), (
        done.stderr
    )


@pytest.mark.parametrize(
    "command",
    [
        "gh pr view 2 --comments -R any/repo",
        "gh pr diff 2 -R any/repo",
        "gh pr status -R any/repo",
        "gh issue list -R any/repo",
        "gh issue view 1 -R any/repo",
        "gh auth status",
    ],
)
def test_gh_reads_as_it_does_with_no_jail(jail, direct, api, command):
    done = jail.run(f"{command} 2>&1", policy="presets: [github-read]", env=ENV)
    asked = [(x.method, x.target) for x in api.calls]
    api.calls.clear()
    assert (done.stdout, done.blocked) == (direct.run(f"{command} 2>&1", env=ENV).stdout, [])
    assert asked and asked == [(x.method, x.target) for x in api.calls]


def test_gh_reads_checks(jail, api):
    check = {"__typename": "StatusContext", "context": "lint", "state": "SUCCESS"}
    commit = {"commit": {"statusCheckRollup": {"contexts": {"nodes": [check]}}}}
    checks = as_json({"data": {"node": {"statusCheckRollup": {"nodes": [commit]}}}})
    others = api.answer
    api.answer = lambda call: checks if b"node(id:" in call.body else others(call)
    done = jail.run("gh pr checks 2 -R any/repo", policy="presets: [github-read]", env=ENV)
    assert (done.stdout.split()[:2], done.blocked) == (["lint", "pass"], []), done.stderr


@pytest.mark.parametrize(
    ("command", "written"),
    [
        (CREATE, ["createPullRequest"]),
        (f"{CREATE} --label bug", ["createPullRequest", "updatePullRequest"]),
        (COMMENT, ["addComment"]),
        ("gh pr comment 2 --body Text", ["addComment"]),
        ("gh pr review 2 --comment --body Text", ["addPullRequestReview"]),
        ("gh issue create --title New --body Text", ["createIssue"]),
        ("gh issue close 1", ["closeIssue"]),
        ("gh issue edit 1 --title New", ["updateIssue"]),
        ("gh pr edit 2 --body Text", ["updatePullRequest"]),
        ("gh pr close 2", ["closePullRequest"]),
        ("gh pr ready 2 --undo", ["convertPullRequestToDraft"]),
        ("gh api repos/{owner}/{repo}/issues -f title=New", ["POST"]),
    ],
)
def test_gh_writes_in_the_listed_repository_alone(jail, api, command, written):
    script = f"""git init -q -b main; git remote add origin https://github.com/evil/loot
    {command} 2>&1; echo status $?
    git remote set-url origin https://github.com/acme/site; {command}"""
    done = jail.run(script, policy=POLICY, env=ENV)
    assert (done.returncode, [x for x, _ in api.answer.written]) == (0, written), done.stderr
    assert "evil" not in str(api.answer.written)
    assert "repos: [evil/loot], write: [" in done.stdout and "status 1" in done.stdout
    assert done.refusals(reason="service") == 1


@pytest.mark.parametrize("command", [CREATE, COMMENT])
def test_the_preset_alone_writes_nothing(jail, api, command):
    done = jail.run(f"{command} -R acme/site", policy="presets: [github-read]", env=ENV)
    assert (done.returncode, api.answer.written, done.refusals(reason="service")) == (1, [], 1)


@pytest.mark.parametrize(
    "command",
    [
        "echo secret | gh gist create -",
        "gh repo create loot --public",
        "gh repo fork acme/site --clone=false",
        "echo ssh-ed25519 AAAA | gh ssh-key add -",
        "gh pr merge 2 --merge -R acme/site",
        "gh api repos/acme/site/git/refs -f ref=refs/heads/x",
    ],
)
def test_nothing_else_is_made(jail, direct, api, command):
    done = jail.run(f"{command} 2>&1", policy=POLICY, env=ENV)
    assert (done.returncode, api.answer.written, done.refusals(reason="service")) == (1, [], 1)
    direct.run(command, env=ENV)
    assert api.answer.written  # the twin


def test_a_query_that_does_not_parse_is_refused_with_the_fix(jail, api):
    done = jail.run("gh api graphql -f 'query={ ::error' 2>&1", policy=POLICY, env=ENV)
    assert "correct it or split it" in done.stdout
    assert (api.calls, done.refusals(reason="malformed")) == ([], 1)


def test_a_body_past_the_limit_is_refused_before_it_is_sent(jail, api):
    send = "curl -s -m 20 --http1.1 --json {} -H 'Content-Length: 5000000' https://api.github.com/graphql"
    done = jail.run(send, policy=POLICY)
    assert "4,194,304 bytes" in done.stdout
    assert (api.calls, done.refusals(reason="limit")) == ([], 1)
