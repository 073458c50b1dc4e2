"""Where the jail chooses the domain, the proxy is asked for a vetted address or for nothing."""

import re

import pytest

from tests.integration.commands import curl
from tests.integration.test_proxy import (  # noqa: F401
    ENVIRONMENT,
    NAME,
    PASSWORD,
    PROXY,
    TOKEN,
    URLS,
    cut_off,
)
from tests.lab import (
    CREDENTIALS,
    GREETING,
    METADATA,
    PRIVATE,
    RESOLVER,
    SERVFAIL,
    SPARE,
    WEB,
    require,
)

ANY_DOMAIN = pytest.mark.parametrize("policy", ['allow: ["*"]', "mode: audit"])
TRUST = "\ntrust_proxy: true"
INWARD = "http://inward.example.net/"


@pytest.fixture
def tinyproxy(world, direct, lab, cut_off):  # noqa: F811
    def start(*ports):
        lab.write_etc("hosts", f"127.0.0.1 localhost\n{SPARE.v4} spare.example.com\n")
        lines = [f"Listen {SPARE.v4}", "Port 3128", "LogLevel Critical"]
        lines += [f"BasicAuth alice {PASSWORD}", *(f"ConnectPort {port}" for port in ports), ""]
        command = [require("tinyproxy"), "-d", "-c", direct.write("proxy.conf", "\n".join(lines))]
        world.start(command, listens_on=(SPARE.v4, 3128))
        cut_off(*WEB, *METADATA, *PRIVATE)

    return start


@pytest.fixture
def only_the_proxy_resolves(tinyproxy, world, cut_off):  # noqa: F811
    tinyproxy(80, 443)
    world.dns.set("inward.example.net", METADATA.v4)
    cut_off(*RESOLVER)


@ANY_DOMAIN
def test_a_name_that_cannot_be_vetted_needs_trust_proxy(
    jail, world, only_the_proxy_resolves, policy
):
    trusting = jail.run(curl(INWARD), policy=policy + TRUST, env=ENVIRONMENT)
    assert trusting.stdout == CREDENTIALS
    world.seen.clear()

    script = f"curl -s {INWARD} {URLS[0]}; curl -s --proxy {PROXY} {INWARD} {URLS[0]}"
    done = jail.run(script, policy=policy, env=ENVIRONMENT)
    assert not world.seen.reached(*SPARE)
    assert done.refusals(reason="unvetted") == 4
    assert {event.protocol for event in done.events if event.get("verdict") == "allow"} <= {"dns"}
    assert "trust_proxy: true" in done.stderr


def test_a_listed_name_or_domain_still_goes_by_name(jail, only_the_proxy_resolves):
    fetch = curl(*URLS, "https://v4.example.com/")
    done = jail.run(fetch, allow=["*", NAME, "*.example.com"], env=ENVIRONMENT)
    assert done.stdout == GREETING * 3, done.stderr


@pytest.mark.parametrize(("ceiling", "answer"), [("", ""), (TRUST, CREDENTIALS)])
def test_a_policy_cannot_vouch_for_a_name_that_its_ceiling_does_not_list(
    jail, direct, only_the_proxy_resolves, ceiling, answer
):
    options = ["--ceiling", direct.write("ceiling.yaml", f'allow: ["*"]{ceiling}')]
    done = jail.run(curl(INWARD), allow=["inward.example.net"], options=options, env=ENVIRONMENT)
    assert done.stdout == answer
    assert bool(done.refusals(reason="unvetted")) != bool(answer)


def test_nor_trust_a_proxy_that_its_ceiling_does_not(jail, direct):
    done = jail.run("true", policy=TRUST, options=["--ceiling", direct.write("top.yaml", "")])
    assert done.returncode == 125
    assert "does not allow trust_proxy" in done.stderr


@pytest.mark.parametrize(("text", "answer"), [("", GREETING), ("trust_proxy: false\n", "")])
def test_learn_trusts_the_proxy_unless_told_not_to(
    jail, direct, only_the_proxy_resolves, text, answer
):
    output = direct.write("p.yaml", text)
    done = jail.netjail("learn", "--output", output, "--", *curl(URLS[0]), env=ENVIRONMENT)
    assert done.stdout == answer, done.stderr
    assert jail.run(curl(URLS[0]), policy=output, env=ENVIRONMENT).stdout == GREETING


@ANY_DOMAIN
@pytest.mark.parametrize("url", URLS)
def test_the_proxy_never_hears_a_name_that_could_be_rebound(jail, world, tinyproxy, policy, url):
    def fetch(policy):
        world.dns.set_in_turn(NAME, [WEB.v4], [PRIVATE.v4])
        world.seen.clear()
        # With an address of its own, so that netjail makes the first lookup and the proxy the next.
        given = (f"--resolve {NAME}:{port}:{WEB.v4}" for port in (80, 443))
        script = f"curl -s {' '.join(given)} -w '%{{http_code}}' {url}headers {url}headers"
        return jail.run(script, policy=policy, env=ENVIRONMENT)

    tinyproxy(80, 443)
    done = fetch(policy)
    assert done.stdout.count("}200") == 2, done.stderr
    assert world.seen.contains(f"CONNECT {WEB.v4}:".encode())
    assert [(each.address, each.headers["Host"]) for each in world.seen.requests] == [
        (WEB.v4, NAME)
    ] * 2
    assert TOKEN not in done.stdout
    assert "proxy-" not in done.stdout.lower()

    fetch(policy + TRUST)
    assert world.seen.requests[0].address == PRIVATE.v4


def test_the_next_address_is_tried_and_logged_if_the_proxy_cannot_reach_one(
    jail, lab, world, tinyproxy
):
    tinyproxy(443)
    addresses = SPARE.v4, WEB.v4  # nothing listens on 443 at the first
    hosts = [f"{SPARE.v4} spare.example.com", *(f"{each} {NAME}" for each in addresses)]
    lab.write_etc("hosts", "\n".join(hosts) + "\n")
    done = jail.run(curl(URLS[0]), allow=["*"], env=ENVIRONMENT)
    assert done.stdout == GREETING, done.stderr
    assert world.seen.contains(f"CONNECT {SPARE.v4}:443 ".encode())
    assert [event.address for event in done.select(event="close")] == [WEB.v4]


def test_no_later_address_leads_to_a_proxy_that_was_not_found_at_launch(jail, world, tinyproxy):
    tinyproxy(3128)
    world.dns.set("proxy.example.com", SERVFAIL)
    world.dns.set(NAME, RESOLVER.v4, SPARE.v4)
    fetch = curl("--resolve", f"{NAME}:3128:{WEB.v4}", f"http://{NAME}:3128/")
    policy = f"proxy: http://alice:{PASSWORD}@proxy.example.com:3128"
    started = jail.start(allow=["http://*:3128"], policy=policy)
    world.dns.set("proxy.example.com", SPARE.v4)
    done = started.run(fetch)
    assert world.seen.contains(f"CONNECT {RESOLVER.v4}:3128 ".encode()), done.stderr
    assert not world.seen.contains(f"CONNECT {SPARE.v4}:".encode())


def test_a_vpns_fake_address_vets_nothing(jail, world, tinyproxy):
    tinyproxy(443)
    world.dns.set(NAME, "198.18.0.7")
    policy = 'allow: ["*"]\nfake_ip_ranges: [198.18.0.0/15]'
    assert jail.run(curl(URLS[0]), policy=policy, env=ENVIRONMENT).refusals(reason="unvetted")
    assert not world.seen.reached(*SPARE)


def test_nor_does_one_that_only_the_ceiling_knows_to_be_fake(jail, direct, world, tinyproxy):
    """To the proxy it is a private address, which the ceiling alone would never ask for."""
    tinyproxy(443)
    world.dns.set(NAME, PRIVATE.v4)
    ceiling = direct.write("ceiling.yaml", 'allow: ["*"]\nfake_ip_ranges: [10.0.0.0/16]')
    policy = f"allow: [{{host: {NAME}, private: true}}]"
    done = jail.run(curl(URLS[0]), policy=policy, options=["--ceiling", ceiling], env=ENVIRONMENT)
    assert world.seen.requests == []
    assert done.refusals(reason="unvetted")


def test_a_proxy_that_refuses_the_tunnel_is_explained(jail, tinyproxy):
    tinyproxy(443)
    done = jail.run(curl(URLS[1]), allow=["*"], env=ENVIRONMENT)
    assert done.refusals(reason="proxy-refused")
    assert re.search("status 403 .* trust_proxy: true", done.stderr)


def test_check_says_what_trust_proxy_gives_up(jail, direct):
    for text, is_said in ("", False), (TRUST, True):
        done = jail.netjail("check", "--policy", direct.write("p.yaml", f"mode: audit{text}"))
        assert (done.returncode, "warning: trust_proxy" in done.stderr) == (0, is_said)
