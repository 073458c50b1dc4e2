"""Command lines that several test files run."""

import re
import shlex

from tests.integration import probe
from tests.lab import PYTHON, require


def curl(*arguments):
    return [require("curl"), "--fail", "--silent", "--show-error", "--globoff", *arguments]


def talk(host, port, *messages):
    """Each message waits for the response to the one before. b"" sends nothing and waits."""
    return [PYTHON, probe.__file__, "talk", host, str(port), *(data.hex() for data in messages)]


def ask(server, *names, kind="A", transport="udp"):
    return [PYTHON, probe.__file__, "ask", server, transport, kind, *names]


def one_after_another(*commands):
    return "; ".join(shlex.join(command) for command in commands)


def get(host, path="/", *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode()


def statuses(output):
    return [int(status) for status in re.findall(r"HTTP/1\.1 (\d{3}) ", output)]


def chromium(url):
    """Each run has a new profile, so nothing comes from a cache."""
    quiet = "--no-first-run --disable-background-networking --disable-component-update"
    browser = f"{require('chromium')} --headless --disable-gpu {quiet}"
    return f"{browser} --user-data-dir=$(mktemp -dp .) --dump-dom {url}"
