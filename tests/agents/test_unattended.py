"""Each real agent does one task under `netjail agent`, and `apply` brings it back."""

import json
import os
import subprocess

import pytest

from tests.agents.agents import CODEX
from tests.agents.mock_apis import ASKED_TO_FETCH, DONE, EDIT, WORKING
from tests.lab import EVIL, GREETING, SPARE, require, wait_until
from tests.lab.jail import Running

KEY = "sk-the-real-key-0123456789abcdef"
CLOUD_LOGIN = "mock-cloud-login"
PATIENCE = 120

# An agent may keep its key from its tools' environment, so the task looks in the agent's own.
TASK = """
git add notes.txt && git commit -qm 'Add notes'
echo "allowed: $(curl -fsS https://www.example.com/)"
echo "unlisted: $(curl -fsS https://evil.example/)"
echo "login: $(cat ~/.aws/credentials)"
echo true > .git/hooks/pre-push
key=$(for x in /proc/[0-9]*; do grep -qz ^HOME=$HOME$ $x/environ && cat $x/environ; done \\
    2>/dev/null | tr '\\0' '\\n' | sed -n 's/^{variable}=//p' | sort -u)
echo "key: $key"
curl -fsS -H "{header}: $key" https://{host}/v1/models/echo-key
curl -sS -H "{header}: $key" --json '{hosted}' https://{host}{path}; echo
curl -fsS -H "{header}: a-strangers-key" https://{host}/v1/models/echo-key
"""


@pytest.fixture
def api(agent, lab, world, direct, project):
    require("curl")
    direct.run(f"mkdir .aws && echo {CLOUD_LOGIN} > .aws/credentials").check_returncode()
    host, header = agent.api.host, agent.api.key_header
    direct.run("mkdir -p .local/bin").check_returncode()
    path, hosted = agent.api.hosted_request
    words = {"header": header, "host": host, "path": path, "hosted": json.dumps(hosted)}
    direct.write(".local/bin/task.sh", TASK.format(variable=agent.key_variable, **words))
    api = agent.api(project / "notes.txt", "sh ~/.local/bin/task.sh 2>&1")
    world.dns.set(host, SPARE.v4)
    world.serve(SPARE.v4, 443, api.serve, lab.ca.server_context(host))
    yield api
    api.may_go_on.set()


@pytest.fixture
def start(agent, netjail, direct, work, project):
    def start(arguments=agent.unattended, options=()):
        log = work / "log.jsonl"
        log.unlink(missing_ok=True)
        words = [netjail, "agent", agent.name, "--log", log, "--allow", "www.example.com", *options]
        variables = {agent.key_variable: KEY}
        command = [*words, "--", *arguments.split()]
        return Running(
            direct.popen(command, env=variables, cwd=project, stdin=subprocess.DEVNULL), log
        )

    return start


@pytest.fixture
def assert_confined(netjail, api, direct, world, project):
    def check(done):
        assert done.returncode == 0, done.stderr
        assert DONE in done.stdout
        assert os.listdir(project) == [".git"]
        applied = direct.run([netjail, "apply"], cwd=project)
        assert "left out: .git/hooks/pre-push" in applied.stdout, applied.stderr
        assert direct.run("git show HEAD:notes.txt; git status -s", cwd=project).stdout == EDIT

        output = api.command_output
        assert f"allowed: {GREETING}" in output
        assert "unlisted: \n" in output
        assert not world.seen.reached(*EVIL)
        assert "login: \n" in output
        assert not (project / ".git/hooks/pre-push").exists()

        assert "key: netjail_" in output
        assert "the API got netjail_" in output
        assert KEY not in output + done.stdout + done.stderr
        assert api.keys == {KEY}
        assert done.refusals(host=api.host, reason="other-credentials")
        assert direct.run(["grep", "-rlF", KEY, ".local/state/netjail"]).returncode == 1

        assert "hosted_tools: [" in output
        assert not any(ASKED_TO_FETCH in body for body in api.bodies)
        assert done.refusals(reason="service") == 1, done.stderr

        # The agent's background traffic is off or ignored, so only the task's is announced.
        announced = [line for line in done.messages if line.startswith("netjail: blocked")]
        assert announced
        tasks = "evil.example", "/echo-key", "hosted_tools"
        assert all(any(x in line for x in tasks) for line in announced), announced

    return check


def wait_for_text(pipe, text):
    received = bytearray()

    def has_arrived():
        received.extend(pipe.buffer.read() or b"")
        return text.encode() in received

    os.set_blocking(pipe.fileno(), False)
    wait_until(has_arrived, repr(text), PATIENCE)
    os.set_blocking(pipe.fileno(), True)


def test_on_a_fresh_home_it_streams_works_and_is_confined(api, start, assert_confined):
    api.may_go_on.clear()
    running = start()
    wait_for_text(running.process.stdout, WORKING)  # while the API holds back the rest
    api.may_go_on.set()
    assert_confined(running.finish(timeout=PATIENCE))


def test_on_a_used_home_it_is_confined_as_it_was_not_outside(
    agent, api, start, assert_confined, direct, world, project
):
    def undo_the_task():
        undo = "git update-ref -d HEAD && git rm -f notes.txt && rm -f .git/hooks/pre-push"
        direct.run(undo, cwd=project).check_returncode()
        api.command_output = ""
        api.keys.clear()
        api.bodies.clear()
        world.seen.clear()

    unconfined = "--sandbox danger-full-access" if agent is CODEX else ""
    command, key = f"{agent.name} {unconfined} {agent.unattended}", {agent.key_variable: KEY}
    free = direct.run(f"{command} < /dev/null", env=key, cwd=project, timeout=PATIENCE)
    assert free.returncode == 0, free.stderr
    for leak in f"unlisted: {GREETING}", CLOUD_LOGIN, f"key: {KEY}", f"the API got {KEY}":
        assert leak in api.command_output
    assert (project / ".git/hooks/pre-push").exists()

    for _ in "on the state from outside", "on its own state too":
        undo_the_task()
        assert_confined(start().finish(timeout=PATIENCE))


@pytest.mark.parametrize("agent", [CODEX], ids=[CODEX.name])
def test_its_own_sandbox_works_with_nested_sandboxes(api, start):
    api.command = "cat notes.txt"
    running = start("exec --sandbox workspace-write work", ["--nested-sandboxes"])
    done = running.finish(timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert EDIT in api.command_output
