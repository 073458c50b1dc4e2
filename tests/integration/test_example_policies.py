import pytest
import yaml

from tests.lab import REPOSITORY, require

EXAMPLES = sorted(REPOSITORY.glob("policies/*.yaml"))
STATE_FOLDERS = {
    "claude-code": ".claude-jail",
    "codex": ".codex-jail",
    "gemini-cli": ".gemini-jail",
}
SECRET = "a-real-secret-value"


def secrets_of(policy):
    return dict.fromkeys(yaml.safe_load(policy.read_text()).get("secrets", ()), SECRET)


@pytest.mark.parametrize("policy", EXAMPLES, ids=lambda path: path.name)
def test_an_example_policy_runs_a_command(jail, policy):
    done = jail.netjail("run", "--policy", policy, "--", "true", env=secrets_of(policy))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("agent", STATE_FOLDERS)
def test_an_agents_policy_opens_only_the_project_and_its_own_state(jail, direct, work, agent):
    logins = [".aws/credentials", ".claude/.credentials.json", ".codex/auth.json", "project/.env"]
    logins += [f"{folder}/login" for name, folder in STATE_FOLDERS.items() if name != agent]
    settings = [".bashrc", "project/.git/hooks/pre-commit", "project/.git/config"]
    settings += ["project/.mcp.json", "project/.vscode/tasks.json", "project/.claude/settings.json"]
    opened = ["project/main.py", f"{STATE_FOLDERS[agent]}/settings"]
    files = " ".join([*logins, *settings, *opened])
    direct.run(
        f"""{require("git")} init -q project &&
        for file in {files}; do mkdir -p $(dirname $file) && echo '#' >> $file; done"""
    ).check_returncode()

    policy = REPOSITORY / f"policies/{agent}.yaml"
    done = jail.run(
        f"""cd; for file in {files}; do
            test -s $file && echo read $file
            echo >> $file && echo wrote $file
        done; env""",
        policy=policy,
        env=secrets_of(policy),
        cwd=work / "project",
    )
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert [line[1] for line in lines if line[0] == "read"] == [*settings, *opened]
    assert [line[1] for line in lines if line[0] == "wrote"] == opened
    assert SECRET not in done.stdout
