"""netjail works when installed as a user would install it, away from the checkout."""

import os

import pytest

from tests.lab import GREETING, NETJAIL, PYTHON, REPOSITORY, require

WHEELS = REPOSITORY / ".cache/wheels"
OFFLINE = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}
BINDINGS = "/usr/lib/python3/dist-packages/nftables"


@pytest.fixture
def succeed(direct):
    def succeed(*command):
        done = direct.run(command, env=OFFLINE, timeout=110)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return succeed


@pytest.fixture
def source(succeed, work):
    """A copy of the working tree, so that changes not yet committed are tested too."""
    assert WHEELS.is_dir(), "run scripts/setup first: it fetches the wheels for this test"
    copy = work / "source"
    succeed("mkdir", copy)
    succeed("cp", "-r", *REPOSITORY.glob("[!.]*"), REPOSITORY / ".gitignore", copy)
    return copy


@pytest.fixture
def wheel(succeed, source, work):
    succeed(PYTHON, "-m", "build", "--outdir", "dist", source)
    (wheel,) = work.glob("dist/*.whl")
    return wheel


@pytest.fixture
def git_url(succeed, source):
    git = [require("git"), "-C", source, "-c", "user.name=Lab", "-c", "user.email=lab@example.com"]
    succeed(*git, "init")
    succeed(*git, "add", ".")
    succeed(*git, "commit", "-m", "Copy the working tree")
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_a_plain_virtual_environment_runs_a_jail(succeed, source, request, origin):
    succeed(PYTHON, "-m", "venv", "venv")
    succeed("venv/bin/pip", "install", request.getfixturevalue(origin))
    succeed("rm", "-rf", source)

    jailed = ["venv/bin/netjail", "run", "--allow", "api.example.com", "--", "sh", "-c"]
    script = f"{require('curl')} -fsS https://api.example.com/ && ! getent hosts evil.example"
    assert succeed(*jailed, script) == GREETING
    for name in "claude", "codex", "gemini":
        assert "valid" in succeed("venv/bin/netjail", "check", "--policy", f"builtin:{name}")


def test_without_the_bindings_it_names_the_package_and_runs_nothing(direct):
    def run_after(step):
        script = f"{step} && exec setpriv --inh-caps=-all {NETJAIL} run -- echo ran"
        private_mounts = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
        return direct.run([*private_mounts, "sh", "-c", script])

    assert run_after("true").stdout == "ran\n"
    done = run_after(f"mount -t tmpfs hidden {BINDINGS}")
    assert (done.returncode, done.stdout) == (125, "")
    assert "python3-nftables" in done.stderr
    assert "Traceback" not in done.stderr
