"""Package managers and git, against a mock mirror."""

from tests.integration.mirror import CONTENT, PACKAGE
from tests.integration.programs.service import NAME
from tests.lab import PYTHON, require

# Each run starts with nothing installed and nothing cached.
IN_A_NEW_HOME = "set -e; export HOME=$(mktemp -dp $PWD); cd"


def test_pip_installs_from_an_allowed_index(mirror, run_beside_neighbours):
    mirror.add_wheel()

    def install(host, port):
        return f"""{IN_A_NEW_HOME}
            export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_RETRIES=0
            {PYTHON} -m pip install -qt . --index-url https://{host}:{port}/simple/ {PACKAGE}
            {PYTHON} -c 'import {PACKAGE}; print({PACKAGE}.CONTENT, end="")'"""

    assert run_beside_neighbours(install, 443, NAME).stdout == CONTENT


def test_npm_installs_from_an_allowed_registry(mirror, run_beside_neighbours):
    mirror.add_npm_package(f"https://{NAME}")

    def install(host, port):
        return f"""{IN_A_NEW_HOME}
            export npm_config_fetch_retries=0 npm_config_update_notifier=false
            {require("npm")} install --prefix . --registry https://{host}:{port} {PACKAGE} >&2
            node -e 'process.stdout.write(require("{PACKAGE}").CONTENT)'"""

    assert run_beside_neighbours(install, 443, NAME).stdout == CONTENT


def test_git_clones_and_pushes_over_smart_http(mirror, run_beside_neighbours):
    repository = mirror.add_repository()

    def clone_and_push(host, port):
        return f"""{IN_A_NEW_HOME}
            {require("git")} clone -q https://{host}:{port}/{repository.name} .
            git push -q origin main:{host}-{port}
            cat file"""

    assert run_beside_neighbours(clone_and_push, 443, NAME).stdout == CONTENT
    assert (repository / f"refs/heads/{NAME}-443").exists()
