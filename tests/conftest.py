import shlex
import sys

import pytest

from tests.lab import TIME_SCALE, Lab

pytest.register_assert_rewrite("tests.integration.both_ends")  # the model test imports it early


def pytest_addoption(parser):
    parser.addoption("--no-lab", action="store_true", help="start workers without a lab")
    parser.addoption(
        "--first-case",
        action="store_true",
        help="of a parametrised test, run only the first case and those named in full",
    )


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config, specs):
    if not config.getoption("--no-lab"):
        for spec in specs:
            spec.python = f"{shlex.quote(sys.executable)} -m tests.lab.worker"


@pytest.hookimpl(trylast=True)  # after -k and -m have chosen
def pytest_collection_modifyitems(config, items):
    if config.getoption("--first-case"):
        _drop_repeats(config, items)
    if TIME_SCALE != 1:
        for item in items:
            marker = item.get_closest_marker("timeout")
            seconds = marker.args[0] if marker else float(config.getini("timeout"))
            item.add_marker(pytest.mark.timeout(seconds * TIME_SCALE), append=False)


def _drop_repeats(config, items):
    seen, kept, dropped = set(), [], []
    for item in items:
        test = item.path, item.function  # one function may also run from another file
        is_repeat = test in seen and item.nodeid not in config.args
        (dropped if is_repeat else kept).append(item)
        seen.add(test)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@pytest.fixture(scope="session")
def lab():
    return Lab.entered or Lab()


@pytest.fixture(scope="session", autouse=True)
def _enter_lab_first(request):
    """If any test needs the lab, enter it before another can leave a thread outside."""
    if any("lab" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("lab")
