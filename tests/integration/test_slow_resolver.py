"""Lookups that are never answered neither switch vetting off nor hold up a listed name."""

import dns.message
import pytest

from tests.bench import load_client
from tests.integration.commands import curl, one_after_another
from tests.lab import GREETING, METADATA, PYTHON, RESOLVER, SILENCE, SPARE, WEB, wait_until

NAME = "api.example.com"
ALLOW = [NAME, "*.example.net"]
PROXIED = f"proxy: http://{SPARE.v4}:3128"


@pytest.fixture
def proxy_requests(world):
    requests = []
    world.serve(SPARE.v4, 3128, lambda connection: requests.append(connection.recv(4096)))
    return requests


@pytest.fixture
def after_silent_lookups(lab, world, jail):
    world.dns.set("*.silent.example.net", SILENCE)
    lab.write_etc("resolv.conf", f"nameserver {RESOLVER.v4}\noptions timeout:30 attempts:1\n")

    def run(script, count=150, **options):
        flood = f"""echo '["look_up", {count}, "silent.example.net", false]'"""
        running = jail.popen(
            f"{flood} | {PYTHON} {load_client.__file__} >&2; read _; {script}",
            allow=[*ALLOW, load_client.NAME],
            **options,
        )
        wait_until(lambda: len(world.seen.names) > 64, "every lookup thread to be taken")
        return running.finish("\n")

    return run


@pytest.mark.parametrize(("name", "reason"), [(NAME, "metadata"), ("a.example.net", "limit")])
def test_behind_a_proxy_no_name_goes_unvetted(
    world, proxy_requests, after_silent_lookups, name, reason
):
    world.dns.set(name, METADATA.v4)
    fetch = f"curl -s http://{name}/; curl -s --resolve {name}:80:{WEB.v4} http://{name}/"
    done = after_silent_lookups(fetch, policy=PROXIED)
    assert proxy_requests == []
    assert done.refusals(host=name, protocol="http", reason=reason)


@pytest.mark.parametrize("count", [150, 1500])
def test_a_name_with_a_rule_of_its_own_is_still_answered(after_silent_lookups, count):
    done = after_silent_lookups(f"curl -s http://{NAME}/", count)
    assert done.stdout == GREETING


def test_behind_a_proxy_the_last_of_many_addresses_is_vetted(lab, jail, world, proxy_requests):
    # The C library sorts the addresses, and this machine's own neighbours come first.
    world.dns.set(NAME, *(f"93.184.216.{number}" for number in range(100, 140)), "168.63.129.16")
    done = jail.run(f"curl -s http://{NAME}/", allow=ALLOW, policy=PROXIED)
    assert proxy_requests == []
    assert done.refusals(reason="metadata")


def test_behind_a_proxy_more_addresses_than_can_be_vetted_are_refused(lab, jail, proxy_requests):
    public = [f"93.185.{number // 200}.{number % 200 + 1}" for number in range(256)]
    lab.write_etc("hosts", "".join(f"{each} {NAME}\n" for each in (*public, METADATA.v4)))
    done = jail.run(f"curl -s --resolve {NAME}:80:{WEB.v4} {NAME}", allow=ALLOW, policy=PROXIED)
    assert proxy_requests == []
    assert done.refusals(host=NAME, reason="limit")


def test_one_slow_listed_name_does_not_starve_the_others(lab, world, jail):
    world.dns.set("slow.example.com", SILENCE)
    lab.write_etc("resolv.conf", f"nameserver {RESOLVER.v4}\noptions timeout:30 attempts:1\n")
    query = dns.message.make_query("slow.example.com", "A").to_wire()
    flood = f"""
import socket, time
stub = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(1100):
    stub.sendto({query!r}, ("127.0.0.1", 53))
    time.sleep(0.001)
"""
    script = one_after_another([PYTHON, "-c", flood], curl(f"http://{NAME}/"))
    assert jail.run(script, allow=[NAME, "slow.example.com"]).stdout == GREETING
