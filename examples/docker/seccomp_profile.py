"""Print a container engine's own seccomp profile, widened by only the calls that netjail makes.

Standard input is the OCI configuration of a container that runs under the default profile.
docs/deploying.md shows how to get one.
"""

import json
import sys
from typing import Any

CLONE_NEWNS = 0x00020000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

# Each call, with the only values that one of its arguments may have.
NARROWED = {
    "unshare": (0, [CLONE_NEWUSER, CLONE_NEWNET | CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWNS]),
    "setns": (1, [CLONE_NEWNS]),
}
FOR_EVERY_JAIL = ["unshare", "mount", "umount2", "chroot"]
FOR_EVERY_JAIL += ["open_tree", "move_mount", "mount_setattr", "fsopen", "fsconfig", "fsmount"]
CALLS = [*FOR_EVERY_JAIL, "setns"]  # the last for a file that the host replaces during the run


def rules_for(call: str) -> list[dict[str, Any]]:
    rule = {"names": [call], "action": "SCMP_ACT_ALLOW"}
    if call not in NARROWED:
        return [rule]
    index, values = NARROWED[call]
    return [rule | {"args": [{"index": index, "op": "SCMP_CMP_EQ", "value": x}]} for x in values]


def widened(profile: dict[str, Any]) -> dict[str, Any]:
    # The engine's own rules for these calls go, since one that refuses would win over ours.
    rules = [
        rule | {"names": others}
        for rule in profile["syscalls"]
        if (others := [name for name in rule["names"] if name not in CALLS])
    ]
    return profile | {"syscalls": rules + [rule for call in CALLS for rule in rules_for(call)]}


def main() -> None:
    try:
        profile = widened(json.load(sys.stdin)["linux"]["seccomp"])
    except (ValueError, KeyError, TypeError):
        sys.exit(
            "seccomp_profile.py: the input holds no seccomp profile; give it the OCI "
            "configuration of a container that runs under the engine's default one"
        )
    print(json.dumps(profile, indent=2))


if __name__ == "__main__":
    main()
