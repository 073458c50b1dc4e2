import shutil
from contextlib import closing

import pytest

from tests.lab import Jail, require


@pytest.fixture(autouse=True)
def world(lab):
    """Automatic, so that no integration test can run outside the lab."""
    lab.reset()
    return lab.world


@pytest.fixture
def direct(lab):
    runner = lab.runner()
    yield runner
    runner.close()
    shutil.rmtree(runner.work, ignore_errors=True)


@pytest.fixture
def jail(direct):
    with closing(Jail(direct)) as jail:
        yield jail


@pytest.fixture
def work(direct):
    return direct.work


@pytest.fixture
def nginx(lab):
    require("nginx")
    lab.nginx.forget_requests()
    return lab.nginx


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def family(request):
    return request.param


@pytest.fixture
def root(lab):
    if not lab.has_root:
        pytest.skip("needs real root")


@pytest.fixture
def twin(direct, world):
    """Run a command without netjail to show that it gets through, then clear the record."""

    def run(command, reaches=(), **options):
        done = direct.run(command, **options)
        assert world.seen.reached(*reaches) if reaches else world.seen.packets
        world.seen.clear()
        return done

    return run


@pytest.fixture
def assert_blocked(twin, jail, world):
    """The command works without netjail. Under it, it fails, the log says why, and nothing arrives.

    `because` holds fields of the refusal. If part of the command is allowed, `spares` names the
    addresses that must hear nothing. `dials` names those that may get an empty connection.
    """

    def check(command, *, because, spares=(), dials=(), **options):
        free = twin(command, reaches=spares or dials)
        assert free.returncode == 0, free.stderr
        done = jail.run(command, **options)
        assert done.returncode != 0
        assert done.refusals(**because), (done.blocked, done.stderr)
        if dials:
            assert not world.seen.heard_a_byte(*dials)
        else:
            assert not (world.seen.reached(*spares) if spares else world.seen.packets)
        return done

    return check


@pytest.fixture
def _trust_the_lab(lab, direct):
    """For Chromium, which has a store of its own."""
    database = f"{require('certutil')} -d sql:.pki/nssdb"
    direct.run(
        f"""mkdir -p .pki/nssdb && {database} -N --empty-password &&
        {database} -A -n lab -t C,, -i {lab.ca.certificate}"""
    ).check_returncode()
