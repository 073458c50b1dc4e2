"""`unix_sockets` opens the sockets that it names, and no others."""

import json

import pytest

from tests.integration.containment.tools import connecting, failures, successes


def listing(*entries):
    return f"unix_sockets: {json.dumps([str(entry) for entry in entries])}"


@pytest.mark.parametrize("folder", ["/run/postgresql", "only-sockets", "."])
def test_a_listed_socket_opens_and_its_neighbour_does_not(jail, daemon, work, folder, as_root):
    listed, neighbour = daemon(work / folder / "listed"), daemon(work / folder / "neighbour")
    command = connecting(listed.path, neighbour.path)
    done = jail.run(command, policy=listing(listed.path), as_root=as_root)
    assert successes(done) == [f"connect('{listed.path}')"]
    assert (listed.was_called(), neighbour.was_called()) == (True, False)


def test_an_entry_may_use_a_variable_a_tilde_or_a_link(jail, daemon, work, run_folder):
    agent, at_home = daemon(work / "ssh-abc/agent.1"), daemon(work / "db/main")
    linked, linked_in_run = daemon("/run/cache/1.sock"), daemon("/run/queue/1.sock")
    links = {work / "cache.sock": linked, run_folder / "queue/current": linked_in_run}
    for link, mock in links.items():
        link.symlink_to(mock.path)

    done = jail.run(
        connecting(agent.path, at_home.path, *links),
        policy=listing("$SSH_AUTH_SOCK", "~/db/main", *links),
        env={"SSH_AUTH_SOCK": str(agent.path)},
        cwd=work / "db",
    )
    assert failures(done) == {}
    assert all(mock.was_called() for mock in (agent, at_home, linked, linked_in_run))
    assert done.messages == []


def test_a_listed_socket_that_is_mounted_in_opens(jail, daemon, bind_mount, work):
    path = bind_mount(daemon("/run/outer/db.sock").path, work / "db.sock")
    assert failures(jail.run(connecting(path), policy=listing(path))) == {}


@pytest.mark.parametrize(
    ("entry", "explanation"),
    [
        ("$NOT_SET", "NOT_SET is not set"),
        ("~/missing.sock", "does not exist"),
        ("~/", "is not a socket"),
        ("relative.sock", "relative.sock"),
    ],
)
def test_a_wrong_entry_stops_the_run(jail, daemon, work, entry, explanation):
    daemon(work / "relative.sock")
    done = jail.run("echo ran", policy=listing(entry))
    assert (done.returncode, done.stdout) == (125, "")
    assert explanation in done.messages[0]


def test_a_socket_that_is_a_way_out_gets_a_warning_even_when_quiet(jail, daemon, work):
    names = ["docker.sock", "podman/podman.sock", "user/1000/bus", "systemd/private", "tmux-0/a"]
    paths = [daemon(f"/run/{name}").path for name in names]
    (work / "harmless").symlink_to(paths[0])
    paths.append(work / "harmless")

    done = jail.run("true", policy=listing(*paths), options=["--quiet"], cwd="/")
    assert done.returncode == 0
    for path in paths:
        assert f"netjail: WARNING: {path} is a way out" in done.stderr
