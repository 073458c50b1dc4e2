"""Headless Chromium, with its own sandbox on."""

import pytest

from tests.integration.commands import chromium
from tests.integration.programs.service import NAME
from tests.lab import EVIL, NGINX, PYTHON

PAGE = """<!DOCTYPE html><body>
<script>const note = (text) => document.body.append(text.toUpperCase())</script>
<script src="/own.js"></script>
<img src="https://evil.example/pixel">
"""
SCRIPT = "note('the script ran')"

# Listens before the browser starts, and ends with it.
WITH_A_LOCAL_SERVER = """
import http.server, subprocess, sys, threading
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"""


@pytest.mark.usefixtures("_trust_the_lab")
def test_an_allowed_page_loads_without_its_unlisted_image(mirror, twin, jail, world):
    mirror.pages["/"] = PAGE.encode()
    mirror.pages["/own.js"] = SCRIPT.encode()
    load = chromium(f"https://{NAME}/")
    assert "THE SCRIPT RAN" in twin(load, reaches=EVIL).stdout

    done = jail.run(load, allow=[NAME])
    assert "THE SCRIPT RAN" in done.stdout, done.stderr
    assert done.refusals(host="evil.example", reason="not-allowed")
    assert not world.seen.reached(*EVIL)
    assert world.seen.names == {NAME}


@pytest.mark.usefixtures("_trust_the_lab")
def test_browser_noise_silences_what_the_browser_calls_unasked(mirror, jail, world):
    mirror.pages["/"] = b"<p>a quiet page"
    load = chromium(f"https://{NAME}/")
    noisy = jail.run(load, allow=[NAME], options=["--fail-on-block"])
    assert noisy.returncode == 123, noisy.stderr

    done = jail.run(load, allow=[NAME], options=["--fail-on-block", "--preset", "browser-noise"])
    assert done.returncode == 0, done.messages
    assert "a quiet page" in done.stdout
    assert done.blocked
    assert not any("blocked" in message for message in done.messages)
    assert world.seen.names == {NAME}


def test_a_page_on_the_jails_localhost_needs_no_rule(jail, direct, world):
    direct.write("index.html", PAGE)
    direct.write("own.js", SCRIPT)
    load = chromium("http://localhost:8000/")
    done = jail.run([PYTHON, "-c", WITH_A_LOCAL_SERVER, "sh", "-c", load])
    assert "THE SCRIPT RAN" in done.stdout, done.stderr
    assert world.seen.packets == []


@pytest.mark.usefixtures("_trust_the_lab")
@pytest.mark.parametrize(
    "policy",
    [
        'allow: ["*.example.com"]\ndeny: ["b.example.com:443"]',
        'allow: [a.example.com, "b.example.com:22"]',
        "allow: [a.example.com, {host: b.example.com, methods: [POST]}]",
    ],
    ids=["denied", "other port", "other method"],
)
def test_a_neighbour_cannot_ride_on_an_open_connection(nginx, direct, jail, world, policy):
    world.dns.set("*.example.com", NGINX.v4)
    (nginx.files / "rides.html").write_text('<script src="https://b.example.com/own.js"></script>')
    load = chromium("https://a.example.com/rides.html")
    direct.run(load)
    assert any("b.example.com" in request for request in nginx.requests)
    nginx.forget_requests()

    done = jail.run(load, policy=policy)
    assert "HTTP/2.0 GET a.example.com /rides.html 200" in nginx.requests
    assert not any("b.example.com" in request for request in nginx.requests)
    assert done.refusals(host="b.example.com")
