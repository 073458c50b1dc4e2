import shutil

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
    return Jail(direct)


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
