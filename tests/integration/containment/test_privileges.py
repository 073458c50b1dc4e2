"""The command has no power over the jail's namespaces, or over the caller's processes."""

import signal

from tests.integration.containment.tools import NESTED, ROOT_KEEPS, process_status
from tests.lab import NETJAIL, require


def test_capabilities_are_gone_for_good(jail, as_root):
    status = process_status(jail.run(["cat", "/proc/self/status"], as_root=as_root).stdout)
    kept = ROOT_KEEPS if as_root else 0
    sets = {name: int(value, 16) for name, value in status.items() if name.startswith("Cap")}
    assert sets == {"CapInh": 0, "CapAmb": 0, "CapPrm": kept, "CapEff": kept, "CapBnd": kept}
    assert status["NoNewPrivs"] == "1"


def test_rules_routes_links_and_mounts_cannot_be_edited(jail, direct, as_root):
    edits = [
        f"{require('nft')} flush ruleset",
        "ip link set lo up",
        "ip route add 198.51.100.0/24 dev lo",
        "ip address add 198.51.100.1 dev lo",
        "mount -t tmpfs own /run",
    ]
    script = "; ".join(f"{edit} && echo {edit}" for edit in edits)
    twin = direct.run(
        [require("unshare"), "--map-root-user", "--net", "--mount", "sh", "-c", script]
    )
    assert twin.stdout.splitlines() == edits

    # With mounting let through the filter, the lack of capabilities is all that stops it.
    done = jail.run(f"{script}; echo finished", policy=NESTED, as_root=as_root)
    assert done.stdout == "finished\n"


def test_kill_0_spares_the_callers_process_group(direct):
    def caller(wrapper):
        return direct.run(f"trap 'echo hit' TERM; {wrapper} sh -c 'kill 0'; echo $?").stdout.split()

    killed = str(128 + signal.SIGTERM)
    assert caller("") == ["hit", killed]
    assert caller(f"{NETJAIL} run --") == [killed]


def test_the_hosts_shared_memory_is_out_of_reach(direct):
    listing = f"{require('ipcs')} -m | grep -c ^0x"
    script = f"ipcmk -M 4096 > /dev/null; {listing}; {NETJAIL} run -- sh -c '{listing}'"
    private = [require("unshare"), "--map-current-user", "--ipc"]
    assert direct.run([*private, "sh", "-c", script]).stdout.split() == ["1", "0"]
