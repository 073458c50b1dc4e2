"""A short run of scripts/soak."""

import pytest

from tests.soak import Soak


@pytest.mark.timeout(600)
def test_launches_and_kills_at_random_moments_leave_nothing(direct):
    soak = Soak(direct, seed=0)
    soak.run(launches=3, kills=10)
    assert soak.problems == []
