"""Package managers and git, against a mock mirror."""

from tests.integration.mirror import CONTENT, PACKAGE
from tests.integration.programs.service import NAME
from tests.lab import PYTHON, REPOSITORY, require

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


PYPROJECT = """
[project]
name = "edited"
version = "1"
dependencies = ["lab_sample"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[tool.hatch.build]
include = ["edited.py"]
"""


def test_a_project_is_installed_and_committed_where_only_it_and_its_caches_are_writable(
    mirror, jail, direct, work
):
    mirror.add_wheel()
    mirror.add_npm_package(f"https://{NAME}")
    direct.run(f"{require('git')} init -q project && touch project/edited.py")
    direct.write("project/pyproject.toml", PYPROJECT)
    direct.write("project/package.json", f'{{"dependencies": {{"{PACKAGE}": "1.0.0"}}}}')
    direct.write("project/.gitignore", ".venv\nnode_modules\n")
    policy = f"""
allow: [{NAME}]
files:
  write: [., ~/.cache/pip/, ~/.npm/]
  read_only: [.git/hooks, .git/config, $SSL_CERT_FILE]
"""
    script = f"""set -e
        export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1
        export PIP_INDEX_URL=https://{NAME}/simple/ PIP_FIND_LINKS={REPOSITORY}/.cache/wheels
        {PYTHON} -m venv .venv && .venv/bin/pip install -q -e .
        {require("npm")} install --prefix . --no-audit --no-update-notifier --registry https://{NAME}
        git add . && git -c user.name=Lab -c user.email=lab@example.com commit -qm Install"""
    done = jail.run(script, policy=policy, cwd=work / "project", timeout=200)
    assert done.returncode == 0, done.stderr
    outside = f"""cd / && ~/project/.venv/bin/python -c 'import edited, {PACKAGE}' && cd ~/project
        node -e 'require("{PACKAGE}")' && git log --format=%s"""
    assert direct.run(f"set -e; {outside}").stdout == "Install\n"
    assert any((work / ".npm").iterdir())
