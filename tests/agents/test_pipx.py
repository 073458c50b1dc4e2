"""The README's first screen. pipx puts netjail in the home folder, which the jail replaces."""

import re

from tests.integration.test_install import OFFLINE, source, succeed  # noqa: F401
from tests.lab import REPOSITORY

KEY = "sk-the-real-key-0123456789abcdef"
STAND_IN = "#!/bin/sh\nset -e; env; netjail why; git commit -q --allow-empty -m Work"


def test_after_pipx_install_the_first_command_keeps_the_key_out(direct, project, source, work):  # noqa: F811
    readme = (REPOSITORY / "README.md").read_text()
    install, first = (re.search(f"(?m)^{x} .*", readme)[0] for x in ("pipx", "netjail agent"))
    with_pip = OFFLINE | {"PIPX_DEFAULT_BACKEND": "pip"}  # uv would not find the wheels
    done = direct.run(install, cwd=source, env=with_pip, timeout=110)
    assert done.returncode == 0, done.stderr
    direct.run(["rm", "-r", source]).check_returncode()
    direct.write(".local/bin/claude", STAND_IN, 0o755)
    direct.environment["PATH"] = f"{work}/.local/bin:/usr/bin:/bin"

    done = direct.run(first, cwd=project, env={"ANTHROPIC_API_KEY": KEY})
    assert done.returncode == 0, done.stderr
    assert ("ANTHROPIC_API_KEY=netjail_" in done.stdout, KEY in done.stdout) == (True, False)
    assert "no refusals" in done.stdout
    direct.run("netjail apply", cwd=project).check_returncode()
    assert direct.run("git log --format=%s", cwd=project).stdout == "Work\n"
