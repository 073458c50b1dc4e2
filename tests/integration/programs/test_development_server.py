"""A development server in the jail, and a client on the host."""

import pytest

from tests.integration.commands import curl
from tests.lab import GREETING, HOST, PYTHON, require

CURL_COULD_NOT_CONNECT = 7

NODE_SERVER = """
const page = require("fs").readFileSync("index.html");
require("http").createServer((_, response) => response.end(page))
    .listen(process.argv[1], "localhost", () => console.log("Serving"));
"""

SERVERS = {
    "python": [PYTHON, "-u", "-m", "http.server"],  # on every address
    "node": ["node", "-e", NODE_SERVER],  # on loopback only
}


@pytest.mark.parametrize("kind", SERVERS)
def test_only_the_published_port_is_reached_and_only_on_loopback(jail, direct, world, kind):
    direct.write("index.html", GREETING)
    program, *arguments = SERVERS[kind]
    on_two_ports = ["sh", "-c", '"$@" 3000 & "$@" 3001', "sh", require(program), *arguments]
    running = jail.popen(on_two_ports, policy="publish: [3000]")
    both_lines = running.process.stdout.readline() + running.process.stdout.readline()
    assert both_lines.count("Serving") == 2  # they can interleave

    assert direct.run(curl("http://localhost:3000/")).stdout == GREETING
    assert direct.run(curl("http://localhost:3001/")).returncode == CURL_COULD_NOT_CONNECT
    with world.inside():
        from_the_world = direct.run(curl(f"http://{HOST.v4}:3000/"))
    assert from_the_world.returncode == CURL_COULD_NOT_CONNECT
