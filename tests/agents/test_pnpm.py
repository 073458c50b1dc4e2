"""pnpm refuses to add to packages that were installed from another store."""

import pytest

from tests.agents.agents import INSTALLED
from tests.integration.mirror import CONTENT, Mirror
from tests.integration.services.mock_registry import REGISTRY, MockRegistry
from tests.lab import SPARE

HOST = "mirror.example.com"
PNPM = {"10": f"{INSTALLED}/node_modules/pnpm-10/bin/pnpm.cjs", "12": "pnpm"}
# More than a draft copies, so node_modules is left to an overlay.
LARGE = "seq 300 | (cd node_modules/first; xargs touch)"


@pytest.mark.parametrize("folder", [".", "web"])
@pytest.mark.parametrize("size", ["true", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("version", PNPM)
def test_pnpm_adds_to_what_was_installed_outside(
    netjail, lab, world, direct, project, version, size, folder
):
    mirror = Mirror(lab)
    world.dns.set(HOST, SPARE.v4)
    mirror.serve(SPARE.v4, 443, lab.ca.server_context(HOST))
    for name in "first", "second":
        mirror.add_npm_package(f"https://{HOST}", name)
    # With retries, a refused certificate would look like a hang.
    add = f"{PNPM[version]} add --config.update-notifier=false --config.fetch-retries=0"
    add += f" --registry https://{HOST}"
    outside = f"""set -e; echo node_modules > .gitignore; mkdir -p {folder}; cd {folder}
        echo {{}} > package.json; {add} first; {size}"""
    # A cafile in the machine's npmrc would outrank NODE_EXTRA_CA_CERTS.
    done = direct.run(outside, cwd=project, env={"npm_config_cafile": str(lab.ca.certificate)})
    assert done.returncode == 0, done.stdout + done.stderr
    script = (
        f"""{add} second >&2 && node -p 'require("first").CONTENT + require("second").CONTENT'"""
    )
    options = ["--policy", "builtin:workspace", "--allow", HOST]
    done = direct.run([netjail, "run", *options, "sh", "-c", script], cwd=project / folder)
    assert done.stdout == f"{CONTENT}{CONTENT}\n", done.stderr
    assert "its draft has 2 changed files;" in done.stderr


@pytest.mark.parametrize("version", PNPM)
def test_the_preset_hands_pnpm_the_users_mirror(jail, lab, world, direct, project, version):
    MockRegistry(lab).add_npm()
    direct.write(".npmrc", f"registry=https://{REGISTRY}/")
    add = f"{PNPM[version]} add --config.update-notifier=false --config.fetch-retries=0"
    script = f"echo {{}} > package.json; {add} @lab/sample >&2 && node node_modules/@lab/sample"
    policy = "presets: ['npm:min_age=3d']\nfiles: {home: temporary, write: [.]}\nenv: {keep: []}"
    done = jail.run(script, policy=policy, cwd=project)
    assert (done.stdout, done.blocked) == ("1.0.0\n", []), done.stderr
