"""Changing a running jail from outside, and asking why from inside."""

import json
import os
import signal
import socket

import pytest

from tests.integration.commands import ask, get, one_after_another, talk
from tests.integration.terminal import CTRL_C, Terminal
from tests.lab import EVIL, GREETING, HOST, NETJAIL, PRIVATE, PYTHON, SPARE, WEB, echo, wait_until

# What `netjail allow` sends, for those whom the command itself would not even let try.
INTRUDER = """
import socket, sys
from netjail.client.protocol import Answer, ChangeRules
from netjail.client.rules import as_message, parse_rule
from netjail.linux.channel import Channel
channel = Channel(socket.socket(socket.AF_UNIX))
channel.socket.connect("\\0netjail/control/" + sys.argv[1])
channel.send(ChangeRules("allow", [as_message(parse_rule("evil.example"))], False))
channel.receive(Answer)
"""


class Agent:
    """A shell in a jail."""

    def __init__(self, jail, name, **options):
        self.running = jail.popen(
            ["sh"], options=["--name", name, *options.pop("options", [])], **options
        )
        self.run("true")
        self.id = self.running.events[0].jail

    def start(self, script):
        print(f"({script}) </dev/null; echo :$?", file=self.running.process.stdin, flush=True)

    def result(self):
        output = ""
        while not (line := self.running.process.stdout.readline()).startswith(":"):
            assert line, "the jail ended"
            output += line
        return int(line[1:]), output

    def run(self, script):
        self.start(script)
        return self.result()

    def reaches(self, url):
        return self.run(f"curl -sf {url}") == (0, GREETING)


@pytest.fixture
def agent(jail):
    return Agent(jail, "agent", policy="# mine\nallow:\n  - www.example.com  # why\n")


def listed(jail, **options):
    return json.loads(jail.netjail("ps", "--json", **options).stdout)


def test_ps_lists_running_jails_and_nothing_stale(jail, agent):
    other = Agent(jail, "\x1b[2Jother")
    assert agent.reaches("www.example.com")
    assert not agent.reaches(f"http://{PRIVATE.v4}")
    rows = {row["id"]: row for row in listed(jail)}
    assert rows.keys() == {agent.id, other.id}
    assert (
        rows[agent.id].items()
        >= {"name": "agent", "command": ["sh"], "allowed": 1, "blocked": 1}.items()
    )
    table = jail.netjail("ps").stdout
    assert r"\x1b[2Jother" in table

    other.running.process.kill()
    other.running.process.wait()
    assert [row["id"] for row in listed(jail)] == [agent.id]


def test_allow_opens_names_addresses_and_localhost_at_once(jail, direct, agent):
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        local = f"localhost:{on_host.getsockname()[1]}"
        urls = "https://evil.example", f"http://{PRIVATE.v4}", "https://internal.example.com"
        assert not any(map(agent.reaches, urls))
        rules = [
            "evil.example",
            f"{PRIVATE.v4}:80",
            "{host: internal.example.com, private: true}",
            local,
        ]
        assert jail.netjail("allow", agent.id[:4], *rules).returncode == 0
        assert all(map(agent.reaches, urls))
        agent.run(f"echo hi | nc -Nw1 {local.replace(':', ' ')}")
        assert on_host.accept()[0].recv(9) == b"hi\n"
    [change] = agent.running.finish().select(event="change")
    assert (change.action, change.uid, len(change.rules)) == ("allow", direct.uid, 4)


def test_deny_closes_an_address_that_was_given_out_earlier(jail, world, agent):
    fetch = f"curl -sf --resolve www.example.com:80:{WEB.v4} www.example.com"
    world.dns.set("www.example.com", WEB.v4)
    assert agent.reaches("www.example.com")
    assert agent.run(fetch) == (0, GREETING)
    assert jail.netjail("deny", "agent", WEB.v4).returncode == 0
    world.seen.clear()
    assert agent.run(fetch)[0] != 0
    assert not world.seen.reached(*WEB)
    assert agent.running.finish().refusals(address=WEB.v4, reason="denied")


def test_deny_ends_the_answers_for_a_name_at_once(jail, agent):
    look_up = "getent hosts www.example.com >/dev/null"
    keep_cached = f"for _ in $(seq 200); do {look_up} || break; sleep 0.05; done"
    assert agent.run(f"{look_up} && ({keep_cached} &)")[0] == 0
    assert jail.netjail("deny", "agent", "www.example.com").returncode == 0
    assert agent.run(look_up)[0] != 0


@pytest.mark.parametrize("rule", ["spare.example.com", SPARE.v4])
def test_deny_cuts_a_download_and_spares_the_rest(jail, world, rule):
    def endless(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nstart\n")
        connection.recv(65536)
        connection.recv(1)

    world.dns.set("spare.example.com", SPARE.v4)
    world.serve(SPARE.v4, 80, endless)
    world.serve(EVIL.v4, 7, echo)
    agent = Agent(jail, "agent", allow=["spare.example.com", "evil.example:7"])
    agent.start("{ curl -sN spare.example.com; echo curl=$?; } | nc -4N evil.example 7")
    assert agent.running.process.stdout.readline() == "start\n"
    assert "cut 1 connection" in jail.netjail("deny", "agent", rule).stdout
    assert agent.result() == (0, "curl=56\n")  # a reset, so not mistaken for the end

    world.seen.clear()
    assert agent.run("curl -sf spare.example.com")[0] != 0
    assert world.seen.connections == []
    assert agent.running.finish().refusals(reason="denied", rule=rule) >= 2


def test_allow_takes_back_a_deny_made_at_run_time_but_not_the_files(jail):
    agent = Agent(jail, "agent", policy="allow: [www.example.com]\ndeny: [evil.example]")
    jail.netjail("deny", "agent", "www.example.com")
    assert not agent.reaches("www.example.com")
    jail.netjail("allow", "agent", "www.example.com")
    assert agent.reaches("www.example.com")
    assert "beats it" in jail.netjail("allow", "agent", "evil.example").stderr


def test_a_bad_rule_changes_nothing(jail, world, work, agent):
    before = (work / "policy-1.yaml").read_text()
    for bad in "169.254.169.254", "*.com", "https://api.example.com/path":
        assert jail.netjail("allow", "agent", "evil.example", bad, "--save").returncode == 125
    assert not agent.reaches("evil.example")
    assert world.seen.packets == []
    assert (work / "policy-1.yaml").read_text() == before
    assert agent.running.finish().select(event="change") == []


def test_save_keeps_comments_and_the_file_stays_guarded(jail, work, agent):
    for _ in range(2):
        assert jail.netjail("allow", "agent", "api.example.com", "--save").returncode == 0
    jail.netjail("deny", "agent", "*.example.org", "--save")
    assert agent.run("echo >> policy-1.yaml")[0] != 0
    assert agent.running.finish("exit 0").returncode == 0
    assert (work / "policy-1.yaml").read_text() == (
        "# mine\nallow:\n  - api.example.com\n  - www.example.com  # why\n"
        'deny:\n  - "*.example.org"\n'
    )


def test_changes_saved_at_once_are_all_kept(direct, work, agent):
    names = [f"host{number}.example" for number in range(6)]
    savers = [direct.popen([NETJAIL, "allow", "agent", name, "--save"]) for name in names]
    assert [saver.wait() for saver in savers] == [0] * len(names)
    assert set(names) <= set((work / "policy-1.yaml").read_text().split())


def test_a_jail_that_locks_its_policy_cannot_hang_a_save(jail, agent):
    assert agent.run("exec 3< policy-1.yaml; flock 3; sleep 600 &")[0] == 0
    assert "leave out --save" in jail.netjail("deny", "agent", "www.example.com", "--save").stderr


def test_save_does_not_follow_a_link_in_the_policys_place(jail, direct, work):
    direct.run("mkdir policies project; touch policies/p.yaml victim")
    options = {"policy": work / "policies/p.yaml", "cwd": work / "project"}
    Agent(jail, "agent", options=["--write", "."], **options)
    direct.run("ln -sf ../victim policies/p.yaml")
    assert "symbolic link" in jail.netjail("allow", "agent", "evil.example", "--save").stderr
    assert (work / "victim").read_text() == ""


def test_no_jail_can_change_a_policy(jail, direct, world, agent):
    direct.write("intruder.py", INTRUDER)
    intrusion = f"{PYTHON} intruder.py {direct.uid}/{agent.id}"
    for inside in agent, Agent(jail, "sibling"):
        assert inside.run(f"netjail allow {agent.id} evil.example")[0] == 125
        assert inside.run(intrusion)[0] != 0
    assert not agent.reaches("evil.example")
    assert world.seen.packets == []

    assert direct.run(intrusion).returncode == 0
    assert agent.reaches("evil.example")


def test_another_user_cannot_but_root_can(root, jail, direct, world, agent):
    stranger = {"user": 4321, "group": 4321}
    intrusion = [PYTHON, "-c", INTRUDER, f"{direct.uid}/{agent.id}"]
    assert listed(jail, **stranger) == []
    assert jail.netjail("allow", agent.id, "evil.example", **stranger).returncode == 125
    assert direct.run(intrusion, **stranger).returncode != 0
    assert not agent.reaches("evil.example")
    assert world.seen.packets == []

    assert jail.netjail("allow", "agent", "evil.example", as_root=True).returncode == 0
    assert agent.reaches("evil.example")


def test_a_stopped_jail_is_listed_and_gets_no_change_later(jail, agent):
    os.kill(agent.running.process.pid, signal.SIGSTOP)
    assert "(stopped)" in jail.netjail("ps").stdout
    assert "resume" in jail.netjail("allow", agent.id, "evil.example").stderr
    os.kill(agent.running.process.pid, signal.SIGCONT)
    assert not agent.reaches("evil.example")


def is_listening(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def test_publish_at_run_time(jail, agent):
    assert "localhost:8123" in jail.netjail("publish", "agent", "8123:3000").stdout
    agent.start("echo served | nc -Nl 127.0.0.1 3000")
    assert wait_until(lambda: fetched(8123), "the jail's server") == b"served\n"
    assert not is_listening(HOST.v4, 8123)


def fetched(port):
    try:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            return connection.recv(99)
    except ConnectionError:
        return None


def test_publish_auto_follows_the_jails_listeners(jail):
    agent = Agent(jail, "agent", allow=["localhost:9999"], options=["--publish", "auto"])
    agent.start("mkfifo f; echo served | nc -kl ::1 8124 & read _ < f; kill $!")
    wait_until(lambda: any(each.event == "publish" for each in agent.running.events), "publishing")
    assert not is_listening(HOST.v4, 8124)
    assert fetched(8124).startswith(b"served\n")
    (agent.running.log.parent / "f").write_text("\n")
    wait_until(lambda: not is_listening("127.0.0.1", 8124), "the port to be withdrawn")
    assert {each.jail_port for each in agent.running.finish().select(event="publish")} == {8124}


def test_why_lists_this_jails_refusals_until_they_are_lifted(jail, agent):
    Agent(jail, "sibling").run("curl -s secret.example")
    assert "no refusals" in agent.run("netjail why")[1]
    status, answer = agent.run(f"curl -s evil.example http://{PRIVATE.v4}:81; netjail why")
    assert status == 0
    for words in "add: evil.example", f"add: {PRIVATE.v4}:81", f"netjail allow {agent.id} RULE":
        assert words in answer
    assert "secret.example" not in answer

    jail.netjail("allow", "agent", "evil.example")
    assert "evil.example" not in agent.run("netjail why")[1]
    assert "not inside a jail" in jail.netjail("why").stderr


def test_watch_shows_decisions_and_one_key_allows(direct, agent):
    assert not agent.reaches("evil.example")
    terminal = Terminal(direct, [NETJAIL, "watch", "agent"], env={"NO_COLOR": "1"})
    try:
        terminal.expect(r"block +dns +evil\.example .*\[1\] allow evil\.example")
        hostile = talk(WEB.v4, 80, get("\x1b[2J.example"))
        lookups = ask("127.0.0.1", r"\027]0\;title\007.example", "api.example.com")
        agent.run(one_after_another(hostile, lookups))
        terminal.expect(r"malformed(?s:.*)malformed(?s:.*)\[2\] allow api\.example\.com")
        terminal.press("1")
        terminal.expect(f"{agent.id}: allow evil.example")
        assert agent.reaches("evil.example")
        assert not agent.reaches("api.example.com")
        terminal.expect(r"allow +http evil\.example:80")
        assert not {"\x1b", "\x07"} & set(terminal.transcript)
        terminal.press(CTRL_C)
        assert terminal.process.wait(60) == 0
    finally:
        terminal.close()


def test_watch_ends_with_the_jail(direct, agent):
    watcher = direct.popen([NETJAIL, "watch", "agent"])
    assert watcher.stdout.readline().startswith("watching")
    agent.running.finish()
    assert (watcher.communicate(timeout=60)[0], watcher.returncode) == ("the jail has ended\n", 0)


def test_a_deny_of_paths_cuts_a_connection_whose_requests_are_not_read(jail, world):
    def answer_all(connection):
        while connection.recv(65536):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")

    world.dns.set("spare.example.com", SPARE.v4)
    world.serve(SPARE.v4, 80, answer_all)
    policy = "allow: [spare.example.com, {host: spare.example.com:443, inspect: true}]"
    agent = Agent(jail, "agent", policy=policy)
    agent.start("curl -sN --rate 2/s 'http://spare.example.com/[1-20]'")
    assert agent.running.process.stdout.readline() == "ok\n"
    assert "cut 1 connection" in jail.netjail("deny", "agent", "spare.example.com/**").stdout
    assert agent.result()[1].count("ok\n") < 19


def test_a_save_without_room_spares_the_file_and_says_what_holds(direct, work, agent):
    before = (work / "policy-1.yaml").read_text()
    limit = ["prlimit", f"--fsize={len(before)}"]
    done = direct.run([*limit, NETJAIL, "allow", "agent", "api.example.com", "--save"])
    assert (work / "policy-1.yaml").read_text() == before
    assert done.returncode == 125
    assert "in force" in done.stderr
    assert agent.reaches("api.example.com")
