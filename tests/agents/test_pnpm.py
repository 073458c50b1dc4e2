"""pnpm refuses to add to packages that were installed from another store."""

from tests.integration.mirror import CONTENT, Mirror
from tests.lab import SPARE

HOST = "mirror.example.com"


def test_pnpm_adds_to_what_was_installed_outside(netjail, lab, world, direct, project):
    mirror = Mirror(lab)
    world.dns.set(HOST, SPARE.v4)
    mirror.serve(SPARE.v4, 443, lab.ca.server_context(HOST))
    for name in "first", "second":
        mirror.add_npm_package(f"https://{HOST}", name)
    add = f"pnpm add --config.update-notifier=false --registry https://{HOST}"
    outside = f"echo node_modules > .gitignore; echo {{}} > package.json; {add} first"
    direct.run(outside, cwd=project).check_returncode()
    script = (
        f"""{add} second >&2 && node -p 'require("first").CONTENT + require("second").CONTENT'"""
    )
    options = ["--policy", "builtin:workspace", "--allow", HOST]
    done = direct.run([netjail, "run", *options, "sh", "-c", script], cwd=project)
    assert done.stdout == f"{CONTENT}{CONTENT}\n", done.stderr
