import subprocess

import pytest

from tests.lab import NETJAIL


@pytest.fixture
def netjail(tmp_path, monkeypatch):
    """Runs the subcommands that need neither a jail nor a network."""
    monkeypatch.chdir(tmp_path)

    def run(*words, **options):
        done = subprocess.run([NETJAIL, *words], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr
        return done

    return run
