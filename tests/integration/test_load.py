"""Small versions of the benchmark's load and fault runs, which hold the assertions."""

import pytest

from tests.bench import bodies, bursts, load, wear


@pytest.mark.parametrize("run", load.CHECKED, ids=lambda run: run.__name__)
def test_steady_under(lab, nginx, run):
    assert run(lab, scale=0.02)


@pytest.mark.parametrize("run", bursts.CHECKED, ids=lambda run: run.__name__)
def test_all_are_served_in_a(lab, nginx, run):
    assert run(lab, scale=0.6)


@pytest.mark.parametrize("run", wear.CHECKED, ids=lambda run: run.__name__)
def test_not_worn_down_by(lab, nginx, run):
    assert run(lab, scale=0.1)


@pytest.mark.parametrize("run", bodies.CHECKED, ids=lambda run: run.__name__)
def test_nobody_is_stalled_by(lab, world, run):
    # services/test_load.py has the twenty bodies at their full size.
    assert run(lab, scale=0.05 if run is bodies.twenty_bodies else 1)
