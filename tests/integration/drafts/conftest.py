import pytest

from tests.integration.drafts.tools import DRAFT, IDENTITY, LARGE_IGNORED, SECRET
from tests.lab import NETJAIL, require


@pytest.fixture
def project(direct, work):
    require("git")
    direct.write(".gitconfig", IDENTITY)
    direct.run(
        f"""set -e; git init -q project; cd project; mkdir src
        echo one > src/a; echo two > src/b; echo example > .env.example; echo {SECRET} > .env
        printf '.env\\nnode_modules/\\n*.log\\n' > .gitignore; git add .; git commit -qm First
        {LARGE_IGNORED}"""
    ).check_returncode()
    return work / "project"


@pytest.fixture
def sh(direct, project):
    """Outside the jail. Returns what it prints."""

    def run(script, cwd=project):
        done = direct.run(f"set -e; {script}", cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def in_draft(jail, project):
    def run(script, policy=DRAFT, **options):
        done = jail.run(
            f'set -e; fails() {{ ! "$@"; }}; {script}', policy=policy, **{"cwd": project} | options
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def netjail(direct, project):
    def run(*words, status=0, cwd=project, **options):
        done = direct.run([NETJAIL, *words], cwd=cwd, **options)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run
