"""Real programs, with no proxy settings, reach an allowed host over IPv4 and IPv6."""

import pytest

from tests.lab import GREETING, NGINX, PYTHON, WEB, require, wait_until

NAME = "api.example.com"

URLLIB = """
import sys, urllib.request
print(urllib.request.urlopen(sys.argv[1]).read().decode(), end="")
"""

HTTP_CLIENT = """
import http.client, sys
scheme, name = sys.argv[1].split("://")
connection = getattr(http.client, f"{scheme.upper()}Connection")(name)
connection.request("GET", "/")
print(connection.getresponse().read().decode(), end="")
"""

NODE_FETCH = "fetch(process.argv[1]).then(r => r.text()).then(text => process.stdout.write(text))"

CLIENTS = {
    "curl": ["curl", "-fsS"],
    "urllib": [PYTHON, "-c", URLLIB],
    "http.client": [PYTHON, "-c", HTTP_CLIENT],
    "node-fetch": ["node", "-e", NODE_FETCH],
}


@pytest.fixture
def site(nginx, world, family):
    """nginx, with an address in one family only."""
    world.dns.set(nginx.name, NGINX.address(family))
    return nginx


@pytest.mark.parametrize(("scheme", "protocol"), [("http", "http"), ("https", "tls")])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_fetches_from_an_allowed_host(jail, world, client, scheme, protocol, family):
    program, *arguments = CLIENTS[client]
    world.dns.set(NAME, WEB.address(family))
    done = jail.run([require(program), *arguments, f"{scheme}://{NAME}"], allow=[NAME])
    assert (done.returncode, done.stdout) == (0, GREETING), done.stderr
    assert done.select(verdict="allow", protocol=protocol, host=NAME, address=WEB.address(family))
    assert done.blocked == []


def test_http2_streams_share_one_connection(jail, site, world):
    count = 10
    url = f"https://{site.name}/?[1-{count}]"
    done = jail.run([require("curl"), "-fsS", "--http2", "--parallel", url], allow=[site.name])
    assert done.stdout == GREETING * count, done.stderr
    wait_until(lambda: len(site.requests) == count, "nginx to log the requests")
    assert all(request.startswith("HTTP/2.0 ") for request in site.requests)
    assert len(world.seen.connections) == 1


def test_git_clones_over_https(jail, direct, site, work):
    git = require("git")
    direct.run(
        f"""set -e
        {git} init -q source && cd source && echo cloned >file && {git} add file
        {git} -c user.name=Lab -c user.email=lab@example.com commit -qm 'Add a file'
        {git} update-server-info"""
    ).check_returncode()
    published = site.files / f"{work.name}.git"
    published.symlink_to(work / "source/.git")

    url = f"https://{site.name}/{published.name}"
    done = jail.run([git, "clone", url, "copy"], allow=[site.name])
    assert done.returncode == 0, done.stderr
    assert (work / "copy/file").read_text() == "cloned\n"
    assert done.blocked == []
