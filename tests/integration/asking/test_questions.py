"""What is asked about, what an answer lets through, and what leaves before it."""

import json

import pytest

from netjail.relay.questions import MAX_OPEN
from tests.integration.asking.asked import PATIENT, Asked, outcome
from tests.integration.commands import ask, curl, one_after_another
from tests.lab import (
    EVIL,
    GREETING,
    HOST,
    METADATA,
    NETJAIL,
    PRIVATE,
    PYTHON,
    SPARE,
    WEB,
    bracketed,
    wait_until,
)

NAME, API = "evil.example", "api.example.com"
URL = f"https://{NAME}/"
IMPATIENT = "mode: ask\nlimits: {ask_seconds: 1}\n"
CONNECTS = """
import socket, sys
clients = [socket.socket() for _ in sys.argv[1:]]
for client, destination in zip(clients, sys.argv[1:]):
    host, _, port = destination.partition(":")
    client.setblocking(False)
    client.connect_ex((host, int(port)))
sys.stdin.read()
"""


def test_nothing_leaves_before_the_answer_and_then_the_same_connection_goes_on(jail, world):
    asked = Asked(jail)
    client = asked.popen(curl(URL))
    question = asked.question()
    assert (question.host, question.port, question.rule) == (NAME, 443, f"{NAME}:443")
    assert question.process == asked.events("deferred")[0].process == "curl"
    assert world.seen.packets == []

    asked.answer("allow", question.rule)
    assert outcome(client) == (0, GREETING)
    assert asked.run(curl(URL)).stdout == GREETING
    done = asked.started.stop()
    assert [event.answer for event in done.select(event="answer")] == ["allow"]
    assert done.select(event="close", flow=question.flow)
    assert done.blocked == []


@pytest.mark.parametrize("kind", ["A", "AAAA", "HTTPS", "TXT", "MX", "SRV", "CNAME"])
def test_no_lookup_of_an_unlisted_name_leaves_or_asks(jail, twin, world, kind):
    lookup = ask("93.184.215.53", NAME, kind=kind)
    twin(lookup)
    done = jail.run(lookup, policy=PATIENT)
    assert done.select(host=NAME) and not done.select(event="question")
    assert world.seen.packets == []


@pytest.mark.parametrize(
    "fetch",
    [
        [URL],
        [f"http://{NAME}/"],
        [URL, "--resolve", f"{NAME}:443:{WEB.v4}"],
        [f"http://{EVIL.v4}/"],
        [f"https://{bracketed(EVIL.v6)}/"],
        [f"http://{NAME}:8080/"],
        [f"http://{EVIL.v4}:8080/"],
    ],
    ids=" ".join,
)
def test_once_is_for_the_connection_that_waits_and_no_other(jail, world, fetch):
    for address in EVIL:
        world.serve_site(address, 8080)
    asked = Asked(jail)
    first = asked.popen(curl(*fetch))
    rule = asked.question().rule
    assert world.seen.packets == []
    asked.answer("allow", "--once", rule)
    assert outcome(first) == (0, GREETING)

    second = asked.popen(curl(*fetch))
    assert asked.question(2).rule == rule
    asked.answer("deny", rule)
    assert outcome(second)[0] != 0
    assert len(world.seen.requests) == 1
    done = asked.started.stop()
    assert done.select(verdict="allow", rule=rule, detail="allowed once")
    assert done.refusals(reason="denied", rule=rule) == done.refusals() == 1


@pytest.mark.parametrize(("host", "port"), [("spare.example.com", 25), (SPARE.v4, 443)])
def test_a_server_may_speak_first(jail, world, host, port):
    world.serve(SPARE.v4, port, lambda connection: connection.sendall(b"220 hello\n"))
    asked = Asked(jail)
    client = asked.popen(["bash", "-c", f"head -n 1 </dev/tcp/{host}/{port}"])
    asked.answer("allow", "--once", asked.question().rule)
    assert outcome(client) == (0, "220 hello\n")


def test_an_answer_for_one_name_opens_no_other_at_its_address(jail, world):
    asked = Asked(jail)
    client = asked.popen(curl(URL, "--connect-to", f"{NAME}:443:{API}:443"))
    asked.answer("allow", "--once", asked.question().rule)
    assert [asked.question(number).host for number in (1, 2)] == [API, NAME]
    asked.answer("deny", NAME)
    assert outcome(client)[0] != 0
    assert NAME not in world.seen.names and not world.seen.heard_a_byte(*WEB, *EVIL)


def test_an_allowed_name_that_resolves_inward_stays_closed(jail, world):
    asked = Asked(jail)
    client = asked.popen(curl("https://internal.example.com/"))
    asked.answer("allow", "--once", asked.question().rule)
    assert outcome(client)[0] != 0
    assert asked.started.stop().refusals(reason="private")
    assert not world.seen.reached(*PRIVATE)


def test_connections_to_one_destination_share_a_question(jail):
    asked = Asked(jail)
    clients = asked.popen(curl("--parallel", "--parallel-immediate", *[URL] * 20))
    other = asked.popen(curl(f"http://{NAME}/"))
    asked.question(2)
    asked.answer("allow", f"{NAME}:443")
    assert outcome(clients) == (0, GREETING * 20)
    assert other.poll() is None
    assert sorted(event.port for event in asked.events("question")) == [80, 443]


def test_an_unanswered_question_is_a_refusal_and_is_not_asked_again(jail, world):
    script = one_after_another(curl(URL), ["curl", "-s", f"http://{NAME}:443"], [NETJAIL, "why"])
    done = jail.run(script, policy=IMPATIENT)
    assert len(done.select(event="question")) == len(done.select(answer="none")) == 1
    assert done.refusals(reason="not-allowed") == 2
    assert f"{NAME}:443 from curl (under sh) waits 1 s for your answer" in done.messages[0]
    why = "no rule allows it (the question was not answered in 1 s); to allow it, add:"
    assert why in done.messages[1]
    assert done.stdout.count(why) == 2  # in the 403, and from `netjail why`
    assert world.seen.packets == []


def test_a_program_that_gives_up_is_on_record_and_its_next_try_joins_the_question(jail):
    asked = Asked(jail)
    assert asked.run(curl("--connect-timeout", "1.5", URL)).returncode == 28
    [refusal] = wait_until(lambda: asked.events("decision"), "the refusal")
    assert refusal.detail == "the program gave up before the question was answered"
    assert refusal.protocol == "tls"  # or the hint would open the port to any protocol
    again = asked.popen(curl(URL))
    asked.answer("allow", NAME)
    assert outcome(again) == (0, GREETING)
    assert len(asked.events("question")) == 1


def test_a_program_that_gives_up_just_before_the_hold_ends_is_on_record_too(jail):
    done = jail.run(f"curl -s --connect-timeout 7 {URL}; sleep 2", policy=PATIENT)
    assert done.refusals(host=NAME, reason="not-allowed") == 1


def test_a_request_whose_client_has_left_is_not_delivered(jail, world):
    asked = Asked(jail)
    post = curl("-d", "pay=1", f"http://{NAME}/", "--resolve", f"{NAME}:80:{EVIL.v4}")
    gone = asked.popen([*post, "--max-time", "2"])
    asked.question()
    assert outcome(gone)[0] == 28
    asked.answer("allow", NAME)
    assert asked.run(post).stdout == GREETING
    asked.started.stop()
    assert len(world.seen.requests) == 1


def test_a_known_host_is_not_asked_about_under_its_bare_address(jail, world):
    post = curl("-d", "x", "-H", f"Host: {API}", f"https://{WEB.v4}/")
    script = one_after_another(["getent", "ahostsv4", API], post)
    done = jail.run(script, policy=f"{IMPATIENT}allow: [{{host: {API}, methods: [GET]}}]")
    assert done.refusals(reason="no-name") and not done.select(event="question")
    assert world.seen.requests == []


@pytest.mark.parametrize(
    "url",
    [
        f"http://{METADATA.v4}/",
        "http://metadata.google.internal/",
        f"http://{PRIVATE.v4}/",
        f"http://{HOST.v4}/",
        "http://denied.example/",
        "https://partly.example/",
        "http://noise.example/",
        "http://dotless/",
        f"http://{API}/",
    ],
)
def test_what_is_never_asked_about(jail, world, url):
    policy = f"""{PATIENT}
deny: [denied.example, "partly.example:443"]
ignore: [noise.example]
allow: ["https://{API}/open/**"]"""
    done = jail.run(curl(url), policy=policy)
    assert done.returncode != 0 and done.blocked
    assert not done.select(event="question")
    assert world.seen.connections == []
    assert world.seen.names <= {API}


def test_open_questions_are_bounded_and_allowed_hosts_go_on(jail, world):
    asked = Asked(jail, allow=[API])
    names = [f"host{number}.example:9" for number in range(3 * MAX_OPEN)]
    asked.popen([PYTHON, "-c", CONNECTS, *names])
    wait_until(lambda: len(asked.events("deferred")) == len(names), "the lookups")
    asked.question(MAX_OPEN)
    assert asked.events("decision") == []
    assert asked.run(curl(f"https://{API}/")).stdout == GREETING
    done = asked.started.stop()
    assert len(done.select(event="question")) == len(done.select(answer="none")) == MAX_OPEN
    assert done.refusals() == len(names)
    assert world.seen.names == {API}


def test_deferred_names_count_towards_the_limit_of_names(jail):
    lookups = ask("127.0.0.1", "a.example", "b.example", "a.example")
    done = jail.run(lookups, policy="mode: ask\nlimits: {names: 1}")
    assert [event.host for event in done.select(event="deferred")] == ["a.example"]
    assert [(event.host, event.reason) for event in done.blocked] == [("b.example", "limit")]


def test_once_needs_an_open_question(jail):
    asked = Asked(jail)
    asked.popen(curl(URL))
    asked.question()
    done = jail.netjail("allow", asked.id, "--once", f"{NAME}:80")
    assert done.returncode == 125
    assert f"no such question is open; open now: {NAME}:443" in done.stderr


def test_watch_as_json_starts_with_the_open_questions(jail, direct):
    asked = Asked(jail)
    client = asked.popen(curl(URL))
    asked.question()
    watch = direct.popen([NETJAIL, "watch", asked.id, "--json"])
    first = json.loads(watch.stdout.readline())
    assert (first["event"], first["rule"], first["process"]) == ("question", f"{NAME}:443", "curl")
    asked.answer("allow", first["rule"])
    assert outcome(client) == (0, GREETING)
    asked.started.stop()
    kinds = [json.loads(line)["event"] for line in watch.stdout]
    assert {"change", "answer", "decision", "close"} <= set(kinds)
    assert (kinds[-1], watch.wait()) == ("exit", 0)


def test_check_says_what_would_be_asked(jail, direct):
    policy = direct.write("p.yaml", f"{PATIENT}allow: [{API}]")
    done = jail.netjail("check", "--policy", policy, NAME, API, PRIVATE.v4)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ask", "allow", "block"]
