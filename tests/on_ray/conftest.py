from contextlib import closing

import pytest

from tests.integration.conftest import world  # noqa: F401
from tests.on_ray.cluster import RAY, Cluster


@pytest.fixture(scope="session")
def cluster(lab):
    assert (RAY / "installed").exists(), "run scripts/setup-ray first"
    with closing(lab.node()) as head, closing(lab.node()) as other:
        yield Cluster(head, other)
