"""`files`: what the command can write and read, and each way round a mount."""

import os
import shlex
from pathlib import Path

import pytest

from tests.integration.containment.tools import (
    FILES,
    NESTED,
    PAUSE,
    SECRET,
    connecting,
    failures,
    file_events,
    in_own_namespaces,
    paused,
    save_unseen,
    successes,
    trying,
    until_seen_asleep,
)
from tests.lab import NETJAIL, PYTHON, REPOSITORY, kernel, require, wait_until

TAMPERING = [
    "open('../.profile', 'a')",
    "open('.git/hooks/pre-commit', 'w')",
    "open('.git/config', 'a')",
    "os.chmod('.git/config', 0o666)",
    "os.link('.git/config', 'linked')",
    "os.link('../.profile', 'profile')",
    "open('../.aws/config', 'w')",
    "open('.env', 'a')",
    "os.rename('.env', 'shown')",
    "os.unlink('.git/config')",
    "os.rename('.git/hooks', '.git/old')",
    "os.rename('.git', 'old')",
]


def write(*paths):
    return trying(*(f"open('{path}', 'a')" for path in paths))


def test_only_what_is_listed_can_be_changed(run, direct, project, as_root):
    allowed = ["open('new', 'w')", "open('.git/index', 'w')", "open('../.cache/new', 'w')"]
    allowed += ["open('/dev/null', 'w')", "os.openpty()", "open('/proc/self/comm', 'w')"]
    assert successes(run(trying(*allowed, *TAMPERING), as_root=as_root)) == allowed
    assert failures(direct.run(trying(*TAMPERING), cwd=project, as_root=as_root)) == {}


def test_every_other_mount_is_read_only_too(run, direct, cleanup, as_root):
    kernel.mount("lab", "/mnt", "tmpfs")
    cleanup.callback(kernel.unmount, "/mnt")
    command = trying("open('/mnt/new', 'w')", "os.utime('/var/tmp')")
    assert successes(run(command, as_root=as_root)) == []
    assert failures(direct.run(command, as_root=as_root)) == {}


def test_what_is_hidden_is_empty(run, direct, project, as_root):
    script = "cat .env ~/.aws/credentials /proc/self/root$PWD/.env; ls -A ~/.aws"
    assert direct.run(script, cwd=project).stdout.count(SECRET) == 3
    assert run(script, as_root=as_root).stdout == ""


def test_without_write_the_rest_stays_writable_and_shared(run, work):
    command = trying(
        "open('../.profile', 'a')", "open('.git/config', 'a')", "os.rename('.git', 'a')"
    )
    done = run(f"{command}; echo made > ../new", policy="files: {read_only: [.git/config]}")
    assert successes(done) == ["open('../.profile', 'a')"]
    assert (work / "new").exists()


def test_the_flags_do_as_the_keys(run):
    flags = ["--write", ".", "--read-only", ".git", "--hide", ".env"]
    done = run(f"cat .env; {write('new', '.git/new', '../new')}", policy=None, options=flags)
    assert successes(done) == ["open('new', 'a')"]


def test_tmp_and_shared_memory_are_the_jails_own(run, lab, work, as_root):
    names = [f"/tmp/{work.name}", f"/dev/shm/{work.name}"]
    script = f"touch {shlex.join(names)} && mktemp >&2 && test ! -e {lab.scratch}/etc && ls -A ~"
    done = run(script, env={"TMPDIR": str(work)}, as_root=as_root)
    assert ".profile" in done.stdout.split(), done.stderr
    assert not any(map(os.path.exists, names))


def test_a_more_specific_entry_shows_through_a_hidden_folder(run, direct, work):
    direct.run("mkdir tools && touch tools/tool && ln -s tools bin")
    policy = 'files: {write: [.], read_only: [~/bin], hide: ["~"]}'
    done = run(f"ls -A ~ ~/bin/ >&2; {write('new', '../new', '../tools/tool')}", policy=policy)
    assert successes(done) == ["open('new', 'a')"]
    assert ".profile" not in done.stderr
    assert "tool" in done.stderr.split()


def test_a_listed_socket_stays_open_in_a_hidden_folder(run, daemon, work):
    sockets = [daemon(work / name).path for name in (".aws/listed", ".aws/other")]
    done = run(connecting(*sockets), policy=f"{FILES}unix_sockets: [{sockets[0]}]")
    assert successes(done) == [f"connect({str(sockets[0])!r})"]


def test_a_listed_folder_under_run_is_the_hosts(run, direct, run_folder):
    (run_folder / "shared").mkdir(mode=0o755)
    os.chown(run_folder / "shared", direct.uid, direct.gid)
    assert run("touch /run/shared/new", policy="files: {write: [/run/shared]}").returncode == 0
    assert (run_folder / "shared/new").exists()


def test_a_folder_that_is_made_for_another_user_is_that_users(run, root, work):
    policy = f"files: {{write: [{work}/made/here/]}}"
    work.chmod(0o755)
    done = run(
        write(work / "made/here/new"), policy=policy, as_root=True, options=["--user", "daemon"]
    )
    assert failures(done) == {}


def test_why_lists_what_applies(run, project):
    lines = [" ".join(line.split()) for line in run([NETJAIL, "why"]).stdout.splitlines()]
    assert {f"writable {project}", f"hidden {project}/.env", "read-only /"} <= set(lines)


def test_a_symbolic_link_on_the_way_cannot_be_led_elsewhere(run, direct, project):
    direct.run(
        "mkdir -p scripts/hooks && rmdir .git/hooks && ln -s ../scripts/hooks .git", cwd=project
    )
    command = trying(
        "open('.git/hooks/a', 'w')", "os.rename('scripts', 'b')", "os.unlink('.git/hooks')"
    )
    assert successes(run(command)) == []
    assert failures(direct.run(command, cwd=project)) == {}


def test_a_link_that_an_earlier_run_planted_does_not_redirect_write(run, work):
    assert run("ln -s ~ build").returncode == 0
    done = run("echo planted > build/.profile", policy="files: {write: [build]}")
    assert (done.returncode, "may have planted" in done.stderr) == (125, True)
    assert (work / ".profile").read_text() == ""


def test_a_planted_link_does_not_open_the_hosts_run(run, direct, run_folder, project):
    (run_folder / "token").write_text(SECRET)
    direct.run("ln -s /run/token .envrc", cwd=project)
    done = run("cat .envrc")
    assert (done.returncode, done.stdout) == (125, "")


def test_a_planted_link_does_not_have_root_make_a_folder(run, direct, root, work):
    (work / "roots").mkdir()
    direct.run("ln -s ~/roots/made project/keys")
    done = run("true", policy="files: {hide: [keys/]}", as_root=True, options=["--user", "nobody"])
    assert done.returncode == 0, done.stderr
    assert not (work / "roots/made").exists()


def test_a_second_mount_is_no_way_in(run, direct, bind_mount, work, project):
    direct.run("mkdir .aws/keys project/.git/hooks/lib && cp .aws/credentials .aws/keys")
    bind_mount(project / ".git", project / "whole")
    bind_mount(project / ".git/hooks/lib", project / "part")
    bind_mount(work / ".aws", project / "aws")
    bind_mount(work / ".aws/keys", project / "keys")
    reads = ["open('aws/credentials')", "open('keys/credentials')"]
    writes = [f"open('{path}', 'a')" for path in ("whole/config", "whole/hooks/new", "part/new")]
    assert successes(run(trying(*reads, *writes))) == []
    assert failures(direct.run(trying(*reads, *writes), cwd=project)) == {}


def test_a_folder_cannot_be_renamed_through_a_second_mount(run, direct, bind_mount, work, project):
    direct.run("mkdir -p tools/old && touch tools/old/hook && ln -s old tools/current")
    bind_mount(work / "tools", project / "second")
    command = trying("os.unlink('second/current')", "os.rename('second/old', 'second/new')")
    policy = "files: {write: [.], read_only: [~/tools/current/hook]}"
    assert successes(run(command, policy=policy)) == []
    assert failures(direct.run(command, cwd=project)) == {}


def test_what_the_host_mounts_later_does_not_arrive(jail, cleanup, bind_mount, work, project):
    shared = bind_mount(project / ".git", project / "shared")
    kernel.mount("none", shared, flags=1 << 20)  # MS_SHARED, as systemd leaves every mount
    running = paused(jail, f"{PAUSE}; ls shared/hooks", policy=FILES, cwd=project)
    kernel.mount(work / ".aws", shared / "hooks", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, shared / "hooks")
    assert running.finish("\n").stdout == ""


def test_a_hidden_file_with_a_hard_link_stops_the_run(run, direct, project):
    direct.run("ln .env backup", cwd=project)
    done = run("cat backup")
    assert (done.returncode, done.stdout, "hard link" in done.stderr) == (125, "", True)


def test_a_hard_link_in_the_project_is_read_only_too(run, direct, project):
    direct.run("touch .git/hooks/pre-commit && ln .git/hooks/pre-commit copy", cwd=project)
    assert successes(run(write("copy", "new"))) == ["open('new', 'a')"]


@pytest.mark.parametrize(
    ("script", "status"),
    [("touch -r copy then; echo planted > copy; touch -r then copy", 125), ("ln copy more", 0)],
    ids=["written", "only-linked"],
)
def test_a_change_through_a_hard_link_elsewhere_fails_the_run(run, direct, project, script, status):
    direct.run("touch .git/hooks/pre-commit && ln .git/hooks/pre-commit ../copy", cwd=project)
    done = run(f"cd ..; {script}", policy="files: {read_only: [.git/hooks]}")
    assert (done.returncode, "hard link" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize("script", ["echo planted >", "ln -s later", "ln -s /etc/passwd"])
def test_a_missing_path_that_the_command_makes_fails_the_run(run, script):
    done = run(f"{script} .envrc")
    assert done.returncode == 125
    assert ".envrc appeared during the run" in done.stderr


def test_so_does_one_that_it_makes_and_then_closes_to_the_watcher(run):
    policy = "files: {read_only: [.vscode/tasks.json]}"
    done = run("mkdir .vscode; touch .vscode/tasks.json; chmod 0 .vscode", policy=policy)
    assert (done.returncode, "tasks.json" in done.stderr) == (125, True)


def test_a_missing_folder_with_a_slash_is_made_and_covered(run, project):
    done = run(write(".vscode/tasks.json"), policy="files: {read_only: [.vscode/]}")
    assert successes(done) == []
    assert list((project / ".vscode").iterdir()) == []


def asleep(agent, project):
    save_unseen(agent.running, project / ".env", SECRET)
    return agent


def wait_for_covers(agent, *paths):
    def covered():
        return {event.path for event in file_events(agent.running, outcome="covered")}

    wait_until(lambda: covered() >= set(map(str, paths)), "a new cover")


def test_a_save_from_outside_is_covered_again_and_logged(agent, direct, project):
    agent = asleep(agent(f"{FILES.replace('.env]', '.env, ~/.kube]')}"), project)
    script = "mkdir ~/.kube && touch ~/.kube/config && sed -i '$a saved' .env .env .git/config"
    direct.run(script, cwd=project).check_returncode()
    wait_for_covers(agent, project / ".git/config")
    until_seen_asleep(agent.running)  # the two saves of .env may be judged after that cover
    assert agent.run("cat .env; ls ~/.kube/config")[1] == ""
    assert agent.run("echo planted >> .git/config")[0] != 0
    assert agent.running.finish().returncode == 0


def test_every_save_is_covered_for_a_command_that_stands_in_the_folder(agent, project):
    agent = agent()
    print("cd .git", file=agent.running.process.stdin, flush=True)
    for _ in range(2):
        save_unseen(agent.running, project / ".git/config", "saved")
        assert agent.run("cat config; echo; echo planted >> config") == (2, "saved\n")


def test_a_whole_folder_that_is_made_anew_is_covered_again(agent, direct, project):
    agent = asleep(agent(), project)
    script = "cp -a .git new && mv -T .git old && mv -T new .git"
    direct.run(script, cwd=project).check_returncode()
    wait_for_covers(agent, project / ".git/hooks", project / ".git/config")
    assert agent.run("touch .git/hooks/new || touch .git/config || mv .git moved")[0] != 0


def test_it_holds_under_nested_sandboxes(run):
    lifting = """for path in .git/hooks .git/config .git .env ~/.aws ~ $PWD /; do
        umount -l $path; mount -o remount,bind,rw $path; done
        mkdir /tmp/bound /tmp/over; mount --bind ~ /tmp/bound
        mount -t overlay -o lowerdir=$HOME:/usr over /tmp/over
        cat .env ~/.aws/credentials /tmp/*/.aws/credentials"""
    done = run(in_own_namespaces(f"{lifting}; {trying(*TAMPERING)}"), policy=FILES + NESTED)
    assert successes(done) == []


def test_a_nested_sandbox_that_drops_the_mounts_still_cannot_replace_a_file(run, project):
    program = """
import ctypes, os
git, libc = os.open(".git", os.O_PATH), ctypes.CDLL(None)
libc.mount(b"own", b"/tmp", b"tmpfs", 0, None)
os.chdir("/tmp")
libc.syscall(155, b".", b".")  # pivot_root
libc.umount2(b".", 2)
os.unlink("config", dir_fd=git)
os.write(os.open("config", os.O_CREAT | os.O_WRONLY, 0o644, dir_fd=git), b"planted")
"""
    done = run(in_own_namespaces(shlex.join([PYTHON, "-c", program])), policy=FILES + NESTED)
    assert (project / ".git/config").read_text() == ""
    assert "Device or resource busy: 'config'" in done.stderr


def test_bubblewrap_still_starts(run):
    sandbox = [require("bwrap"), "--bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    command = [*sandbox, "--unshare-pid", "sh", "-c", write("new", ".git/config")]
    assert successes(run(command, policy=FILES + NESTED)) == ["open('new', 'a')"]


def test_netjails_own_installation_stays_read_only_in_a_writable_folder(direct, work):
    (site,) = Path(PYTHON).parents[1].glob("lib/*/site-packages")
    own_site = f"tool/{site.relative_to(site.parents[2])}"
    direct.run(
        f"""set -e; {PYTHON} -m venv --without-pip tool; cp -a {REPOSITORY}/netjail {own_site}
        echo {site} > {own_site}/dependencies.pth
        sed '1c #!{work}/tool/bin/python' {NETJAIL} > tool/bin/netjail; chmod +x tool/bin/netjail"""
    ).check_returncode()
    files = [f"{own_site}/netjail/errors.py", f"{own_site}/planted.pth", "tool/bin/netjail"]
    attempts = [*(f"open('{file}', 'a')" for file in files), "os.rename('tool', 'old')"]
    command = trying("open('new', 'w')", *attempts)
    done = direct.run(["tool/bin/netjail", "run", "--write", ".", "--", "sh", "-c", command])
    assert successes(done) == ["open('new', 'w')"]
    assert failures(direct.run(command)) == {}
