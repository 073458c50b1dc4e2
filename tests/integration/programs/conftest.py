from contextlib import ExitStack

import pytest

from tests.integration.mirror import Mirror
from tests.integration.programs.service import ADDRESS, NAME, NAMES, OTHER_ADDRESS, OTHER_NAME
from tests.lab import kernel, require


@pytest.fixture(autouse=True)
def _names(world):
    world.add_address(OTHER_ADDRESS)
    world.dns.set(NAME, ADDRESS)
    world.dns.set(OTHER_NAME, OTHER_ADDRESS)


@pytest.fixture
def mirror(lab):
    """On 80 and 443."""
    mirror = Mirror(lab)
    mirror.serve(ADDRESS, 80)
    mirror.serve(ADDRESS, 443, lab.ca.server_context(*NAMES))
    return mirror


@pytest.fixture
def mount_in_lab(lab):
    """Put a file or folder over a system one, in the lab's mount namespace, for this test."""
    with ExitStack() as mounts:

        def mount(source, target):
            kernel.mount(source, target, flags=kernel.MS_BIND)
            mounts.callback(kernel.unmount, target)

        yield mount


@pytest.fixture
def run_beside_neighbours(twin, jail, world):
    """Run `client(host, port)` under one rule for the service, and return the result.

    Then the same server is put on another port and on another host. The client reaches both
    without netjail, and neither under that rule.
    """

    def run(client, port, rule=None):
        allow = [rule or f"{NAME}:{port}"]
        served = jail.run(client(NAME, port), allow=allow)
        assert served.returncode == 0, served.stderr
        assert served.select(verdict="allow", host=NAME, port=port)
        assert served.blocked == []

        neighbours = [(NAME, ADDRESS, port + 1), (OTHER_NAME, OTHER_ADDRESS, port)]
        for host, address, at in neighbours:
            listen = f"TCP-LISTEN:{at},bind={address},fork,reuseaddr"
            world.start([require("socat"), listen, f"TCP:{ADDRESS}:{port}"], (address, at))
            free = twin(client(host, at), reaches=[address])
            assert free.returncode == 0, free.stderr

            done = jail.run(client(host, at), allow=allow)
            assert done.returncode != 0
            refused = {"port": at} if host == NAME else {"host": host}
            assert done.refusals(reason="not-allowed", **refused), (done.blocked, done.stderr)
            assert world.seen.connections == []
            assert OTHER_NAME not in world.seen.names
        return served

    return run
