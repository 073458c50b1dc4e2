"""What fails is logged and explained, as what it was."""

import os

import pytest

from tests.integration.commands import ask, curl, get, one_after_another
from tests.lab import RESOLVER, SERVFAIL, SPARE, WEB, require

NAME = "api.example.com"
WHY = ["netjail", "why"]
BY_POLICY = "refused by policy"


def test_node_refusing_the_jails_authority(lab, jail, world):
    only_the_lab = f"{{ca: require('fs').readFileSync('{lab.ca.certificate}')}}"
    fetch = [require("node"), "-e", f"require('https').get('https://{NAME}/', {only_the_lab})"]
    done = jail.run(fetch, policy=f"allow: [{{host: {NAME}, inspect: true}}]")
    assert done.returncode != 0
    assert done.refusals(host=NAME, reason="uninspectable")
    assert "refused the jail's CA" in done.messages[0]
    assert world.seen.requests == []


def test_a_name_in_a_reverse_zone(jail, world):
    done = jail.run(ask(RESOLVER.v4, "x.y.in-addr.arpa"), allow=["*"])
    assert done.refusals(host="x.y.in-addr.arpa", reason="unsupported")
    assert "never looked up" in done.stderr
    assert world.seen.packets == []


def test_an_ordinary_reverse_lookup_is_logged_but_fails_no_job(jail, world):
    script = one_after_another(ask(RESOLVER.v4, "10.215.184.93.in-addr.arpa", kind="PTR"), WHY)
    done = jail.run(script, options=["--fail-on-block"])
    assert done.refusals(reason="unsupported", ignored=True) == 1
    assert (done.returncode, done.messages) == (0, [])
    assert "no refusals" in done.stdout


def test_the_resolver_is_down_at_the_dial(jail, world):
    world.dns.set(NAME, SERVFAIL)
    fetch = curl("--resolve", f"{NAME}:80:{WEB.v4}", f"http://{NAME}/")
    done = jail.run(one_after_another(fetch, WHY), allow=[NAME])
    (close,) = done.select(event="close")
    assert "resolver" in close.error
    assert "an outage, not the policy" in done.stderr
    assert f"could not look up {NAME}" in done.stdout
    assert BY_POLICY not in done.stdout


def test_why_does_not_call_a_dead_proxy_policy(jail):
    script = one_after_another(curl(f"https://{NAME}/"), WHY)
    done = jail.run(script, allow=[NAME], policy=f"proxy: http://{SPARE.v4}:3128")
    assert "proxy-down" in done.stdout
    assert BY_POLICY not in done.stdout


@pytest.mark.parametrize("policy", ["", f"proxy: http://{SPARE.v4}:3128"], ids=["direct", "proxy"])
@pytest.mark.parametrize("step", ["lookup", "dial"])
def test_descriptors_run_out(lab, jail, direct, world, policy, step):
    if step == "dial":
        lab.write_etc("hosts", f"{WEB.v4} {NAME}\n")
    direct.write("request", get(NAME))
    # Once the supervisor answers a lookup, it has opened all that it keeps.
    script = f"getent hosts evil.example; echo ready; read _; nc -N {WEB.v4} 80 <request"
    running = jail.popen(script, allow=[NAME], policy=policy)
    assert running.process.stdout.readline()
    pid = running.process.pid
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    room_for_one = min(set(range(len(taken) + 2)) - taken) + 1
    direct.run([require("prlimit"), f"--pid={pid}", f"--nofile={room_for_one}"]).check_returncode()
    done = running.finish("\n")
    assert done.refusals(host=NAME, reason="limit"), done.events
    assert "ulimit" in done.stdout
    assert bool(done.select(event="close")) == (step == "dial")
    assert world.seen.packets == []
