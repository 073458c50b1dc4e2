"""Real clients in ask mode, each with its own timeouts and with no retry."""

import time
from datetime import datetime

import pytest

from netjail.client.jails import RunningJail
from netjail.client.protocol import AnswerQuestion
from tests.integration.asking.asked import Asked, outcome
from tests.integration.mirror import PACKAGE
from tests.integration.programs.service import NAME, SSH_PORT
from tests.lab import PYTHON, require

HESITATION_SECONDS = 20
# Node gives a connection and its TLS handshake 10 s together, unless its program says otherwise.
FETCH = """
const [url, seconds] = process.argv.slice(1);
new Headers();  // loads Node's own HTTP client, and with it the class of its dispatcher
const Agent = globalThis[Symbol.for("undici.globalDispatcher.1")].constructor;
const options = seconds ? {dispatcher: new Agent({connect: {timeout: seconds * 1000}})} : {};
fetch(url, options).then(answer => console.log(answer.status));
"""


@pytest.fixture
def clients(direct, world, mirror, ssh_settings):
    """Each client's command, with what it prints and the rule that it is asked about."""
    mirror.add_wheel()
    mirror.pages["/page"] = b""
    pip = f"""export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_RETRIES=0
        {PYTHON} -m pip install -qt site -i https://{NAME}/simple/ {PACKAGE} && echo done"""
    node = [require("node"), "-e", FETCH]
    ssh = [require("ssh"), "-F", direct.write("ssh_config", ssh_settings), "-p", str(SSH_PORT)]
    world.seen.clear()
    return {
        "curl": (["curl", "-sf", "https://api.example.com/status/204"], "", "api.example.com:443"),
        "fetch": ([*node, f"http://{NAME}/page"], "200\n", f"{NAME}:80"),
        "fetch by TLS": ([*node, "https://evil.example/", "60"], "200\n", "evil.example:443"),
        "ssh": ([*ssh, NAME, "echo logged in"], "logged in\n", f"{NAME}:{SSH_PORT}"),
        "pip": (pip, "done\n", f"{NAME}:443"),
    }


def test_an_answer_after_twenty_seconds_is_in_time(jail, direct, world, clients):
    asked, running, asked_at = Asked(jail), {}, {}
    control = RunningJail(direct.uid, asked.id)  # on a busy machine the command would add seconds
    for number, (name, (command, _, rule)) in enumerate(clients.items(), 1):
        running[name] = asked.popen(command)
        assert asked.question(number).rule == rule
        asked_at[number] = datetime.fromisoformat(asked.question(number).time).timestamp()
    for number, began in asked_at.items():
        time.sleep(max(0, began + HESITATION_SECONDS - time.time()))
        assert number > 1 or world.seen.packets == []
        control.ask(AnswerQuestion(number, "allow", is_saved=False))
    control.close()
    outcomes = {name: outcome(process) for name, process in running.items()}
    assert outcomes == {name: (0, output) for name, (_, output, _) in clients.items()}
    done = asked.started.stop()
    assert done.blocked == []
    for question in done.select(event="question"):  # the very connection that waited went on
        assert done.select(event="close", flow=question.flow)[0].received


@pytest.mark.parametrize("is_denied", [True, False], ids=["denied", "unanswered"])
def test_a_refusal_fails_and_is_explained(jail, world, clients, is_denied):
    asked = Asked(jail) if is_denied else Asked(jail, "mode: ask\nlimits: {ask_seconds: 1}")
    cause = "the policy denies it" if is_denied else "the question was not answered in 1 s"
    for number, (command, output, rule) in enumerate(clients.values(), 1):
        client = asked.popen(command)
        if is_denied:
            asked.answer("deny", asked.question(number).rule)
        printed, complaint = client.communicate(timeout=200)
        assert (client.returncode, printed) != (0, output)
        assert f"netjail: blocked {rule} " in complaint and cause in complaint
    assert world.seen.packets == []
