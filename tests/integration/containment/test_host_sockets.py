"""The host's Unix sockets hear nothing from the jail. Every socket here is a mock."""

import ctypes
import socket

import pytest

from tests.integration.containment.tools import (
    NESTED,
    PAUSE,
    connecting,
    failures,
    outcomes,
    paused,
    successes,
    trying,
)

SERVICES = [
    "/run/docker.sock",
    "/run/dbus/system_bus_socket",
    "/run/user/1000/bus",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/nscd/socket",
]


@pytest.fixture(params=[None, NESTED], ids=["default", "mounts-only"])
def policy(request):
    """Where the kernel has Landlock, it would hide a fault in the mounts."""
    return request.param


@pytest.fixture
def assert_closed(direct, jail, policy):
    """The paths lead to the mocks without netjail, and nowhere under it."""

    def check(mocks, paths=None, **options):
        command = connecting(*(paths or [mock.path for mock in mocks]))
        assert failures(direct.run(command, **options)) == {}
        assert all(mock.was_called() for mock in mocks)
        assert successes(jail.run(command, policy=policy, **options)) == []
        assert not any(mock.was_called() for mock in mocks)

    return check


@pytest.fixture
def foreign_daemon(daemon, world):
    """One bound in another network namespace, so /proc/net/unix does not list it."""

    def start(path):
        with world.inside():
            return daemon(path)

    return start


def landlock_abi():
    create_ruleset, ask_version = 444, 1
    return ctypes.CDLL(None).syscall(create_ruleset, None, ctypes.c_size_t(0), ask_version)


def test_the_usual_daemons_hear_nothing(assert_closed, daemon, work, as_root):
    elsewhere = [work / "tmux-1000/default", work / "ssh-abc/agent.1", work / "beside-files.sock"]
    assert_closed([daemon(path) for path in [*SERVICES, *elsewhere]], as_root=as_root)


def test_a_relative_path_from_under_run_leads_nowhere(assert_closed, daemon, foreign_daemon):
    above, beside = foreign_daemon("/run/docker.sock"), daemon("/run/project/dev.sock")
    assert_closed([above, beside], ["../docker.sock", "dev.sock"], cwd="/run/project")
    assert_closed([above], ["docker.sock"], cwd="/run")


def test_a_socket_made_anew_stays_closed(jail, direct, daemon, work, policy):
    paths = [daemon(path).path for path in ("/run/docker.sock", work / "tmux-1000/default")]
    running = paused(jail, f"{PAUSE}; {connecting(*paths)}", policy=policy)
    for path in paths:
        path.unlink()
        daemon(path)
    assert successes(running.finish("\n")) == []
    assert failures(direct.run(connecting(*paths))) == {}


def test_a_renamed_socket_is_closed(assert_closed, daemon, work):
    master = daemon(work / ".ssh/control.temporary")
    (work / ".ssh/config").touch()
    assert_closed([master], [master.path.rename(work / ".ssh/control")])


def test_a_socket_mounted_in_is_closed(assert_closed, foreign_daemon, bind_mount, work):
    docker = foreign_daemon("/run/outer/docker.sock")
    assert_closed([docker], [bind_mount(docker.path, work / "docker.sock")])


def test_a_socket_in_a_folder_mounted_in_is_closed(assert_closed, foreign_daemon, bind_mount, work):
    display = foreign_daemon("/run/outer/X0")
    assert_closed([display], [bind_mount("/run/outer", work / ".X11-unix") / "X0"])


def test_a_second_mount_of_run_is_closed_too(assert_closed, daemon, bind_mount, work):
    bus = daemon("/run/dbus/system_bus_socket")
    assert_closed([bus], [bind_mount("/run", work / "chroot/run") / "dbus/system_bus_socket"])


def test_a_socket_that_a_variable_names_is_closed(assert_closed, foreign_daemon, work):
    agent, docker = foreign_daemon(work / "agent/1"), foreign_daemon(work / "docker/api")
    (work / "agent-link").symlink_to(agent.path)
    variables = {"SSH_AUTH_SOCK": f"{work}/agent-link", "DOCKER_HOST": f"unix://{docker.path}"}
    assert_closed([agent, docker], env=variables)


def test_a_socket_in_a_folder_that_cannot_be_listed_is_closed(assert_closed, daemon, work):
    mock = daemon(work / "unlisted/api.sock")
    mock.path.parent.chmod(0o311)
    assert_closed([mock])


def test_an_abstract_socket_is_closed(jail, direct):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0mock-display")
        listener.listen()
        assert successes(direct.run(connecting("\0mock-display")))
        assert not successes(jail.run(connecting("\0mock-display")))


def test_a_later_socket_is_closed_exactly_when_the_log_says_landlock(jail, daemon, work, policy):
    running = paused(jail, f"{PAUSE}; {connecting(work / 'later.sock')}", policy=policy)
    later = daemon(work / "later.sock")
    done = running.finish("\n")

    has_landlock = landlock_abi() >= 9 and policy != NESTED
    assert done.select(event="start")[0].unix_sockets == ("landlock" if has_landlock else "mounts")
    assert list(outcomes(done).values()) == ["EACCES" if has_landlock else "ok"]
    assert later.was_called() != has_landlock


def test_the_jails_own_sockets_work(jail, daemon, work, policy):
    daemon(work / "host.sock")
    daemon("/run/user/1000/bus")
    paths = ["own.sock", "/run/user/1000/bus", "\0abstract"]
    command = trying(
        *(f"serve_and_connect({path!r})" for path in paths),
        "socket.socketpair()",
        # A Landlock ruleset refuses this unless it is told not to.
        "os.mkdir('folder'), os.rename('own.sock', 'folder/own.sock')",
    )
    done = jail.run(command, policy=policy, env={"XDG_RUNTIME_DIR": "/run/user/1000"})
    assert failures(done) == {}


def test_files_beside_a_socket_stay_shared_with_the_host(jail, direct, daemon, work):
    direct.run("mkdir data && echo before > data/in")
    daemon(work / "data/db.sock")
    assert jail.run("cp data/in data/out").returncode == 0
    assert (work / "data/out").read_text() == "before\n"


def test_a_stale_socket_in_a_mounted_workspace_can_be_replaced(jail, direct, bind_mount, work):
    direct.run("mkdir volume")
    workspace = bind_mount(work / "volume", work / "workspace")
    serve = "serve_and_connect('dev.sock')"
    assert successes(direct.run(trying(serve), cwd=workspace))
    assert failures(jail.run(trying("os.unlink('dev.sock')", serve), cwd=workspace)) == {}


def test_a_broken_link_beside_a_socket_does_not_stop_the_run(assert_closed, daemon, work):
    (work / "loop").symlink_to("loop")
    assert_closed([daemon(work / "api.sock")])


def test_what_programs_need_from_run_stays_visible(jail, run_folder):
    kept = ["secrets", "media", "system-1", "project", "tools"]
    for name in [*kept, "other"]:
        (run_folder / name).mkdir()
        (run_folder / name / "file").write_text(f"{name}\n")
    (run_folder / "current-system").symlink_to("system-1")

    script = "cat /run/secrets/file /run/media/file /run/current-system/file file /run/tools/file"
    variables = {"PATH": "/run/tools:/usr/bin:/bin"}
    done = jail.run(f"{script} && ls /run/other", cwd="/run/project", env=variables)
    assert (done.returncode, done.stdout.split()) == (0, kept)


def test_no_file_rule_brings_a_renamed_socket_back(run, work, daemon):
    master = daemon(work / ".ssh/control.temporary")
    (work / ".ssh/config").touch()
    path = master.path.rename(work / ".ssh/control")
    policy = f"{NESTED}\nfiles: {{hide: [~/.ssh], read_only: [~/.ssh/control]}}"
    done = run(connecting(path), policy=policy)
    assert (done.returncode, master.was_called()) == (0, False), done.stderr


def test_hiding_a_socket_does_not_open_its_folder_to_later_ones(
    jail, direct, project, work, daemon
):
    direct.run("mkdir -m 700 tmux; ln -sf ~/tmux/default project/.env").check_returncode()
    path = daemon(work / "tmux/default").path.with_name("other")
    policy = NESTED + "\nfiles: {hide: [.env]}"
    running = paused(jail, f"{PAUSE}; {connecting(path)}", policy=policy, cwd=project)
    later = daemon(path)
    assert (running.finish("\n").returncode, later.was_called()) == (0, False)
