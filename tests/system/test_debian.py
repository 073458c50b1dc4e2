"""netjail as an ordinary user installs and runs it, beside the system's real services."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from tests.system.guest import Seen, assert_allowlist_holds, run, succeed

BUS_ID = "call org.freedesktop.DBus / org.freedesktop.DBus GetId"
RESOLVER = "/run/systemd/resolve/io.systemd.Resolve io.systemd.Resolve.ResolveHostname"
CLIENTS = {
    "docker": "docker ps",
    "system bus": f"busctl --system {BUS_ID}",
    "user bus": f"busctl --user {BUS_ID}",
    "user manager": "systemd-run --user --wait true",
}
LOOKUPS = {
    "over D-Bus": "resolvectl query evil.example",
    "over Varlink": f"""varlinkctl call {RESOLVER} '{{"name": "evil.example"}}'""",
    "by the C library": "getent hosts evil.example",
}
PRINT_OPEN_SOCKETS = """
import socket, sys
for path in sys.argv[1:]:
    with socket.socket(socket.AF_UNIX) as client:
        if client.connect_ex(path) == 0:
            print(path)
"""


def assert_fails_in_a_jail(netjail, command):
    done = run([netjail, "run", "--", "sh", "-c", f"{command} || echo it failed"])
    assert done.returncode == 0, done.stdout
    assert "it failed" in done.stdout


def test_doctor_finds_that_a_jail_can_run(netjail):
    assert os.geteuid() != 0
    states = re.findall(r"(?m)^\w.{14}(\w+)", succeed([netjail, "doctor"]))
    assert states == [*["working"] * 4, "weaker"]  # Debian 13's kernel is older than 7.1


def test_the_allowlist_holds_behind_systemd_resolved(netjail):
    assert os.path.realpath("/etc/resolv.conf") == "/run/systemd/resolve/stub-resolv.conf"
    assert_allowlist_holds(["curl"], [netjail])


@pytest.mark.parametrize("command", CLIENTS.values(), ids=CLIENTS)
def test_a_service_is_closed(netjail, command):
    succeed(command)
    assert_fails_in_a_jail(netjail, command)


@pytest.mark.parametrize("command", LOOKUPS.values(), ids=LOOKUPS)
def test_the_resolver_cannot_be_asked_for_a_blocked_name(netjail, command):
    seen = Seen()
    succeed(command)
    assert "evil.example" in seen.names

    seen = Seen()
    assert_fails_in_a_jail(netjail, command)
    assert seen.names == set()


def test_every_socket_that_the_user_can_reach_is_closed(netjail):
    paths = re.findall(r"(?m)^u_str +LISTEN +\d+ +\d+ +(/\S+)", succeed("ss -lx"))
    probe = ["python3", "-c", PRINT_OPEN_SOCKETS, *paths]
    assert {"/run/docker.sock", "/run/dbus/system_bus_socket"} <= set(succeed(probe).split())
    assert succeed([netjail, "run", "--quiet", "--", *probe]) == ""


def test_a_policy_can_open_dockers_socket_and_is_warned(netjail, tmp_path):
    (tmp_path / "p.yaml").write_text("unix_sockets: [/run/docker.sock]\n")
    output = succeed([netjail, "run", "--policy", tmp_path / "p.yaml", "--", "docker", "ps"])
    assert "CONTAINER ID" in output
    assert "is a way out" in output


def test_a_draft_has_an_overlay_that_reads_no_later_file(netjail):
    """A closed mask gets no whiteout, so only Landlock is left."""
    inside = "echo; read go; stat -fc %T .; cat big/7 .env.local 2>&1; rm -r big; echo new > a"
    script = f"""git init -q .; echo big > .gitignore; mkdir big; seq 300 | split -l1 -da3 - big/
        mv big/006 big/7; mkfifo ../go; exec 3<>../go
        {netjail} run --quiet --policy builtin:workspace -- sh -c '{inside}' <&3 | {{
            read ready; chmod 500 ~/.local/state/netjail/drafts/*/overlay/0/mask
            echo secret > .env.local; echo >&3; cat
        }}
        {netjail} apply; cat a big/7"""
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        os.mkdir(project := f"{folder}/project")
        said = succeed(script, cwd=project)
    assert "cat: .env.local: Permission denied\n" in said
    assert ("overlayfs\n7\n" in said, said.endswith("new\n7\n")) == (True, True), said
