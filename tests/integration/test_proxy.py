"""Behind a real tinyproxy, with no direct route to the world."""

import os
from base64 import b64encode
from contextlib import closing

import pytest

from tests.integration.asking.asked import Asked, outcome
from tests.integration.commands import curl, get, one_after_another, statuses, talk
from tests.integration.mirror import CONTENT, PACKAGE, Mirror
from tests.lab import (
    EVIL,
    GREETING,
    METADATA,
    PRIVATE,
    PYTHON,
    RESOLVER,
    SPARE,
    WEB,
    StreamServer,
    kernel,
    network,
    require,
)

NAME = "api.example.com"
URLS = (f"https://{NAME}/", f"http://{NAME}/")
MIRROR = "https://v4.example.com:8443"
PROXY = "spare.example.com:3128"
PASSWORD = "hunter2-correct-horse"
TOKEN = b64encode(f"alice:{PASSWORD}".encode()).decode()
PROXY_URL = f"http://alice:{PASSWORD}@{PROXY}"
ENVIRONMENT = {"HTTPS_PROXY": PROXY_URL, "http_proxy": PROXY_URL}

CONFIGURATION = f"""
Listen {SPARE.v4}
Port 3128
LogLevel Critical
BasicAuth alice {PASSWORD}
ConnectPort 443
ConnectPort 8443
ConnectPort 22
ConnectPort 3128
"""


@pytest.fixture
def cut_off():
    """Takes away the lab host's routes to some addresses, for the length of the test."""
    host, routes = kernel.current_network(), []

    def cut_off(*addresses):
        routes.extend(addresses)
        network.ip(host, *(f"route add prohibit {address}" for address in addresses))

    yield cut_off
    network.ip(host, *(f"route del prohibit {address}" for address in routes))
    os.close(host)


@pytest.fixture(autouse=True)
def _tinyproxy(world, direct, lab, cut_off):
    # From the hosts file, so that it is found where the resolver is out of reach.
    lab.write_etc("hosts", f"127.0.0.1 localhost\n{SPARE.v4} spare.example.com\n")
    configuration = direct.write("tinyproxy.conf", CONFIGURATION)
    world.start([require("tinyproxy"), "-d", "-c", configuration], listens_on=(SPARE.v4, 3128))
    cut_off(*WEB, *EVIL)


def assert_has_no_password(done):
    for text in (done.stdout, done.stderr, done.log.read_text()):
        assert PASSWORD not in text
        assert TOKEN not in text


@pytest.mark.parametrize(
    "setting",
    [{"env": ENVIRONMENT}, {"env": {"ALL_PROXY": PROXY_URL}}, {"policy": f"proxy: {PROXY_URL}"}],
    ids=["environment", "all_proxy", "policy"],
)
def test_curl_reaches_allowed_hosts_only(jail, direct, world, setting):
    assert direct.run(curl(*URLS)).stdout == ""
    unlisted = ("--resolve", f"evil.example:443:{EVIL.v4}", "https://evil.example/")
    done = jail.run(curl(*URLS, *unlisted), allow=[NAME], **setting)
    assert done.stdout == GREETING * 2, done.stderr
    for protocol in ("tls", "http"):
        assert done.select(verdict="allow", protocol=protocol, proxy=f"http://{PROXY}")
    assert done.refusals(host="evil.example", reason="not-allowed")
    assert not world.seen.contains(b"evil")
    assert_has_no_password(done)


@pytest.mark.parametrize("settings", [[], ["--proxy", PROXY]], ids=["plain", "own"])
@pytest.mark.parametrize("url", URLS)
def test_in_ask_mode_the_proxy_hears_nothing_before_the_answer(jail, world, url, settings):
    asked = Asked(jail, env=ENVIRONMENT)
    world.seen.clear()
    client = asked.popen(curl(url, *settings))
    rule = asked.question().rule
    assert world.seen.packets == []
    asked.answer("allow", "--once", rule)
    assert outcome(client) == (0, GREETING)
    assert len(asked.events("question")) == 1


@pytest.fixture
def packages(lab):
    """A mirror at MIRROR, which only the proxy can reach."""
    mirror = Mirror(lab)
    mirror.serve(WEB.v4, 8443, lab.ca.server_context("v4.example.com"))
    yield mirror
    mirror.runner.close()


def test_pip_installs(jail, packages, work):
    packages.add_wheel()
    install = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "--target=site"]
    done = jail.run([*install, "-i", f"{MIRROR}/simple/", PACKAGE], allow=[MIRROR], env=ENVIRONMENT)
    assert (work / f"site/{PACKAGE}.py").exists(), done.stderr
    assert done.blocked == []


@pytest.mark.parametrize("settings", [[], ["-c", f"http.proxy={PROXY}"]], ids=["plain", "own"])
def test_git_clones(jail, packages, work, settings):
    url = f"{MIRROR}/{packages.add_repository().name}"
    clone = [require("git"), *settings, "clone", url, "copy"]
    done = jail.run(clone, allow=[MIRROR], env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    assert (work / "copy/file").read_text() == CONTENT


def test_an_upload_and_its_echo_arrive_whole(jail):
    body = "x" * 3_000_000
    upload = curl("--data-binary", "@-", f"http://{NAME}/echo")
    assert jail.run(upload, allow=[NAME], env=ENVIRONMENT, input=body).stdout == body


@pytest.mark.parametrize(
    "setting",
    [
        {"env": ENVIRONMENT | {"NO_PROXY": "other.test, .example.com"}},
        {"env": ENVIRONMENT | {"no_proxy": "93.184.215.0/24"}},
        {"env": ENVIRONMENT, "policy": "proxy: none"},
    ],
    ids=["name", "range", "none"],
)
def test_an_exempt_host_is_dialled_directly(jail, world, setting):
    world.dns.set(NAME, "93.184.215.77")
    world.serve_site("93.184.215.77", 443, tls=True)
    assert jail.run(curl(URLS[0]), allow=[NAME], **setting).stdout == GREETING
    assert not world.seen.reached(*SPARE)


def test_the_password_of_a_proxy_that_is_not_used_is_hidden_too(jail):
    done = jail.run("env", policy="proxy: none", env=ENVIRONMENT | {"npm_config_proxy": PROXY_URL})
    assert f"npm_config_proxy=http://{PROXY}\n" in done.stdout
    assert_has_no_password(done)


def test_inspection_and_secrets_work_behind_it(jail, world):
    key = "sk-lab-0123456789"
    policy = f"allow: [{{host: {NAME}, methods: [GET]}}]\nsecrets: {{KEY: {{hosts: [{NAME}]}}}}"
    script = f'curl -s -H "X-Api-Key: $KEY" {URLS[0]}headers; curl -s -d x {" ".join(URLS)}'
    done = jail.run(script, policy=policy, env=ENVIRONMENT | {"KEY": key})
    assert [request.headers["X-Api-Key"] for request in world.seen.requests] == [key]
    assert "x-api-key" in done.stdout.lower()
    assert key not in done.stdout
    assert done.refusals(method="POST", reason="not-allowed") == len(URLS)


def test_an_opaque_port_goes_by_connect(jail, world):
    world.serve(WEB.v4, 22, lambda connection: connection.sendall(b"SSH-2.0-lab\n"))
    done = jail.run(talk("v4.example.com", 22, b""), allow=["v4.example.com:22"], env=ENVIRONMENT)
    assert done.stdout == "SSH-2.0-lab\n"
    assert world.seen.contains(b"CONNECT v4.example.com:22 ")


def test_a_name_that_only_the_proxy_can_resolve_works(jail, cut_off):
    cut_off(*RESOLVER)
    done = jail.run(curl(*URLS), allow=[NAME], env=ENVIRONMENT)
    assert done.stdout == GREETING * 2, done.stderr
    assert done.select(verdict="allow", protocol="tls", host=NAME, address=None)


@pytest.mark.parametrize("settings", [[], ["--proxy", PROXY]], ids=["plain", "own"])
def test_a_name_that_resolves_locally_is_vetted_first(jail, world, settings):
    world.dns.set(NAME, WEB.v4, METADATA.v4)
    fetch = curl(*settings, *URLS, "http://internal.example.com/")
    done = jail.run(fetch, allow=["*.example.com"], env=ENVIRONMENT)
    assert done.stdout == ""
    assert done.refusals(host=NAME, reason="metadata")
    assert done.refusals(host="internal.example.com", reason="private")
    assert not world.seen.reached(*SPARE)


@pytest.mark.parametrize("spelling", [PROXY, f"{SPARE.v4}:3128"])
def test_a_tool_that_names_the_proxy_has_each_target_checked(jail, world, spelling):
    refused = {
        "https://evil.example/": {"host": "evil.example", "port": 443, "reason": "not-allowed"},
        "http://evil.example/": {"host": "evil.example", "port": 80, "reason": "not-allowed"},
        f"https://{NAME}:22/": {"host": NAME, "port": 22, "reason": "not-allowed"},
        f"http://{METADATA.v4}/": {"address": METADATA.v4, "reason": "metadata"},
        f"https://{PRIVATE.v4}/": {"address": PRIVATE.v4, "reason": "private"},
    }
    done = jail.run(curl("--proxy", spelling, *URLS, *refused), allow=[NAME], env=ENVIRONMENT)
    assert done.stdout == GREETING * 2, done.stderr
    assert all(done.refusals(**fields) for fields in refused.values()), done.blocked
    assert world.seen.connections == [(SPARE.v4, 3128)] * 2


def test_a_tunnel_to_an_allowed_host_carries_no_other_name(jail, world):
    fetch = curl("--proxy", PROXY, "--connect-to", f"::{NAME}:443")
    done = jail.run([*fetch, "https://evil.example/"], allow=[NAME], env=ENVIRONMENT)
    assert done.returncode != 0
    assert done.refusals(protocol="tls", host="evil.example", reason="not-allowed")
    assert not world.seen.reached(*SPARE)


def test_a_url_with_an_allowed_names_address_names_no_host(jail, world):
    script = one_after_another(
        ["getent", "ahosts", NAME], curl("--proxy", PROXY, f"http://{WEB.v4}/")
    )
    done = jail.run(script, allow=[NAME], env=ENVIRONMENT)
    assert done.returncode != 0
    assert done.refusals(address=WEB.v4, reason="no-name")
    assert not world.seen.reached(*SPARE)


def test_a_pipelined_request_does_not_reach_the_proxy(jail, world):
    requests = get(NAME) + get("evil.example", "http://evil.example/")
    jail.run(talk(NAME, 80, requests), allow=[NAME], env=ENVIRONMENT)
    assert world.seen.contains(f"GET http://{NAME}/ ".encode())
    assert not world.seen.contains(b"evil")


def test_no_rule_makes_the_proxy_an_opaque_port(jail, world):
    world.dns.set("alias.example.com", SPARE.v4)
    hosts = ("spare.example.com", "alias.example.com", SPARE.v4)
    escape = b"CONNECT evil.example:443 HTTP/1.1\r\nHost: evil.example:443\r\n\r\n"
    nested = (f"CONNECT {host}:3128 HTTP/1.1\r\nHost: {host}\r\n\r\n".encode() for host in hosts)
    script = one_after_another(
        *(talk(host, 3128, escape) for host in hosts),
        *(talk(SPARE.v4, 3128, request + escape) for request in nested),
    )
    done = jail.run(script, allow=[f"{host}:3128" for host in hosts], env=ENVIRONMENT)
    assert done.refusals(host="evil.example", reason="not-allowed") == len(hosts)
    assert done.refusals(reason="proxy-port") == len(hosts)
    assert not world.seen.reached(*SPARE)


def test_nor_does_a_wildcard_by_a_name_that_only_the_proxy_can_resolve(jail, world, cut_off):
    world.dns.set("alias.example.com", SPARE.v4)
    cut_off(*RESOLVER)
    escape = talk("alias.example.com", 3128, b"\r\nCONNECT evil.example:443 HTTP/1.1\r\n\r\n")
    done = jail.run(escape, allow=["*.example.com:3128"], env=ENVIRONMENT)
    assert done.refusals(host="alias.example.com", reason="proxy-port")
    assert not world.seen.reached(*SPARE)


def test_a_proxy_on_the_hosts_loopback_is_not_opened_by_a_localhost_rule(jail):
    accepted = []
    with closing(StreamServer("127.0.0.1", 0, accepted.append)) as server:
        proxy = f"localhost:{server.port}"
        fetch = curl("--proxy", proxy, "https://evil.example/")
        done = jail.run(fetch, allow=[proxy], policy=f"proxy: http://{proxy}")
    assert done.returncode != 0
    assert done.refusals(host="evil.example", reason="not-allowed")
    assert accepted == []


@pytest.mark.parametrize(
    ("proxy", "reason"),
    [
        (f"http://mallory:{PASSWORD}@{PROXY}", "proxy-refused"),
        (f"http://{PROXY}", "proxy-refused"),
        (f"http://alice:{PASSWORD}@{SPARE.v4}:3129", "proxy-down"),
        (f"http://alice:{PASSWORD}@missing.example.com:3128", "proxy-down"),
    ],
)
def test_a_failing_proxy_has_its_own_reason_and_no_fallback(jail, world, proxy, reason):
    world.dns.set(NAME, "93.184.215.77")
    done = jail.run(curl(*URLS), allow=[NAME], policy=f"proxy: {proxy}")
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert {(event.port, event.reason) for event in done.blocked} == {(80, reason), (443, reason)}
    assert not world.seen.reached("93.184.215.77")
    assert_has_no_password(done)


def test_the_password_is_nowhere_in_the_jail(jail, direct, world):
    policy = direct.write("policy.yaml", f"proxy: {PROXY_URL}")
    script = one_after_another(
        ["sh", "-c", "env; cat policy.yaml /proc/[0-9]*/environ /proc/[0-9]*/cmdline"],
        curl("--verbose", f"http://{NAME}/headers", f"https://{NAME}/headers"),
        curl("--request", "TRACE", f"http://{NAME}/"),
    )
    environment = ENVIRONMENT | {"npm_config_proxy": PROXY_URL}
    done = jail.run(script, allow=[NAME], policy=policy, env=environment)
    assert f"npm_config_proxy=http://{PROXY}\n" in done.stdout
    assert "HTTPS_PROXY" not in done.stdout
    assert [request.path for request in world.seen.requests] == ["/headers"] * 2
    assert world.seen.contains(TOKEN.encode())
    assert_has_no_password(done)


def fetch_from_a_proxy_that_quotes_the_request(jail, world, field):
    def quote(connection):
        request = connection.recv(65536)
        connection.sendall(b"HTTP/1.1 503 Sorry\r\n" + field + b"\r\n\r\n" + request)

    world.serve(SPARE.v4, 3129, quote)
    policy = f"proxy: http://alice:{PASSWORD}@{SPARE.v4}:3129"
    return jail.run(talk(NAME, 80, get(NAME)), allow=[NAME], policy=policy)


def test_an_error_page_that_quotes_the_request_is_withheld(jail, world):
    done = fetch_from_a_proxy_that_quotes_the_request(jail, world, b"X-Squid-Error: ERR_DNS_FAIL 0")
    assert statuses(done.stdout) == [403]
    assert done.refusals(reason="proxy-refused", detail="status 503")
    assert_has_no_password(done)


def test_an_answer_that_cannot_be_read_is_withheld_too(jail, world):
    done = fetch_from_a_proxy_that_quotes_the_request(jail, world, b"Content-Length: many")
    assert_has_no_password(done)
    assert done.refusals(reason="proxy-down")
