"""Programs that read no proxy variable and load no preloaded library."""

import pytest

from tests.integration.programs.service import NAME, SAMPLES
from tests.lab import GREETING, require


@pytest.fixture(autouse=True)
def _page(mirror):
    mirror.pages["/"] = GREETING.encode()


@pytest.fixture(scope="module")
def classes(lab):
    runner = lab.runner()
    runner.run([require("javac"), "-d", ".", SAMPLES / "Fetch.java"]).check_returncode()
    return runner.work


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
def test_javas_http_client_needs_no_flags(classes, run_beside_neighbours, scheme, port):
    def fetch(host, at):
        return f"cd {classes} && {require('java')} Fetch {scheme}://{host}:{at}/"

    assert run_beside_neighbours(fetch, port, NAME).stdout == GREETING


def test_a_statically_linked_client_resolves_and_fetches(direct, run_beside_neighbours):
    direct.run([require("gcc"), "-static", "-o", "fetch", SAMPLES / "fetch.c"]).check_returncode()
    done = run_beside_neighbours(lambda host, port: ["./fetch", host, str(port)], 80, NAME)
    assert done.stdout.endswith(GREETING)
