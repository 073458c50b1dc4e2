import pytest

from tests.lab import Lab


@pytest.fixture(scope="session")
def lab():
    return Lab()


@pytest.fixture(scope="session", autouse=True)
def _enter_lab_first(request):
    """If any test needs the lab, enter it before another can leave a thread outside."""
    if any("lab" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("lab")
