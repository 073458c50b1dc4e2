import pytest

from tests.integration.services import with_probe
from tests.integration.services.mock_api import NAME, MockApi
from tests.lab import PYTHON


@pytest.fixture
def api(lab, world):
    return MockApi(lab, NAME)


@pytest.fixture
def probed(jail):
    """`jail.run`, with a netjail that has the service `probe`."""
    usual = f"allow: [{{host: {NAME}, service: probe, words: [good]}}]"

    def run(command, policy=usual, **options):
        done = jail.run(command, policy=policy, netjail=[PYTHON, with_probe.__file__], **options)
        assert "internal error" not in done.stderr
        return done

    return run
