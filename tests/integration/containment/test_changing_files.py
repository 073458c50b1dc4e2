"""What the host, or the jail, does to a protected path while the jail runs."""

import ctypes
import os
import re
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.integration.containment.tools import (
    FILES,
    NESTED,
    PAUSE,
    SECRET,
    file_events,
    in_own_namespaces,
    paused,
    save_unseen,
    until_asleep,
    until_seen_asleep,
)
from tests.integration.lasting.test_nobody_waits import child_of, stopped
from tests.integration.process.wrappers import after
from tests.lab import NETJAIL, PYTHON, TIME_SCALE, require, wait_until

TOKEN = "sk-lab-0123456789abcdefghij"
WITH_TOKEN = """
allow: [api.example.com]
secrets: {KEY: {hosts: [api.example.com], from_file: ~/keys/token}}
"""


def keeps_trying(jail, expression, **options):
    """A jail that tries this without pause, until it has worked or a file named `over` exists."""
    program = f"""
import os, sys, time
print("paused", flush=True)
deadline = time.monotonic() + 30 * {TIME_SCALE}
while not os.path.exists("over") and time.monotonic() < deadline:
    try:
        if result := {expression}:
            print(result, flush=True)
            time.sleep(deadline - time.monotonic())
    except OSError:
        pass
"""
    return paused(jail, [PYTHON, "-c", program], **options)


def save_until_ended(direct, running, script, **options):
    """The keeper may be quicker than the jail, and then the run rightly goes on."""
    for _ in range(200):
        covers = len(file_events(running))
        direct.run(script, **options).check_returncode()
        wait_until(lambda: len(file_events(running)) > covers, "a verdict")  # noqa: B023
        if file_events(running, outcome="ended"):
            return running.finish()
    raise AssertionError("the jail was never ended")


# ---- In a folder that the jail cannot write ----


@pytest.mark.parametrize(
    ("policy", "path"),
    [
        (WITH_TOKEN + "files: {write: [.]}", "keys/token"),
        ("files: {write: [.], hide: [~/keys/token]}", "keys/token"),
        ("files: {write: [.], hide: [~/keys/later]}", "keys/later"),
        ("files: {write: [.], hide: [~/keys/later]}", "keys/later/token"),
    ],
    ids=["secret", "hidden", "missing", "missing-folder"],
)
def test_what_is_renewed_outside_is_never_seen(jail, direct, work, project, policy, path):
    direct.run(f"mkdir keys && echo {TOKEN} > keys/token").check_returncode()
    read = f"'renewed' in open({str(work / path)!r}).read()"
    running = keeps_trying(jail, read, policy=policy, cwd=project)
    renew = f"mkdir -p $(dirname {path}); echo renewed > new; mv new {path}"
    direct.run(f"for turn in $(seq 20); do {renew}; done; touch project/over").check_returncode()
    done = running.finish()
    assert (done.returncode, done.stdout, done.messages) == (0, "", [])


def test_nor_is_it_if_a_folder_above_is_replaced(jail, direct, work, project):
    direct.run("mkdir -p .config/gh && touch .config/gh/hosts").check_returncode()
    read = f"open('{work}/.config/gh/hosts').read()"
    policy = "files: {write: [.], hide: [~/.config/gh/hosts]}"
    running = keeps_trying(jail, read, policy=policy, cwd=project)
    renew = "mkdir -p new/gh; echo renewed > new/gh/hosts; mv .config old; mv new .config"
    direct.run(f"{renew}; sleep 0.2; touch project/over").check_returncode()
    done = running.finish()
    assert (done.returncode, done.stdout) == (0, "")


def test_nor_is_a_secret_that_is_renewed_as_kubernetes_does(jail, direct, work, project):
    version = "mkdir {0} && echo {1} > {0}/token && echo kept > {0}/ca && ln -sfn {0} next"
    direct.run("mkdir .config").check_returncode()
    first = f"{version.format('v1', TOKEN)} && mv next data && ln -s data/token data/ca ."
    direct.run(first, cwd=work / ".config").check_returncode()
    policy = WITH_TOKEN.replace("keys", ".config") + "files: {write: [.]}"
    script = f"{PAUSE}; sleep 1.5; cd ~/.config; cat ca; grep -r renewed ."
    running = paused(jail, script, policy=policy, cwd=project)
    renew = f"{version.format('v2', 'renewed')} && mv -T next data && rm -r v1"
    direct.run(renew, cwd=work / ".config").check_returncode()
    done = running.finish("\n")
    assert (done.stdout, done.messages) == ("kept\n", [])


def test_nor_is_one_whose_next_version_lay_beside_it_at_launch(agent, direct):
    direct.run(f"mkdir keys && echo {TOKEN} | tee keys/token keys/next").check_returncode()
    agent = agent(WITH_TOKEN + "files: {write: [.]}")
    direct.run("mv keys/next keys/token; echo renewed > keys/token").check_returncode()
    wait_until(lambda: agent.run("grep -r renewed ~/keys")[1] == "", "the old name to go")
    assert agent.running.finish().returncode == 0


def test_the_other_names_in_such_a_folder_follow_the_hosts(agent, direct, project):
    direct.run("echo old | tee saved > removed; mkdir out", cwd=project).check_returncode()
    agent = agent("files: {write: [out], hide: [.env]}")
    changes = """sed -i s/old/new/ saved; rm removed; cp .env .env.swp
        sed -i s/a-/another-/ .env; sleep 0.2; mv .env backup; mkdir added; echo new > added/file"""
    direct.run(changes, cwd=project).check_returncode()
    expected = "added\nout\nsaved\nnew\nnew\n"
    wait_until(lambda: agent.run("ls; cat saved added/file 2>&-")[1] == expected, "the changes")
    assert agent.run("grep -r credential .")[1] == ""
    assert agent.run("touch out/new && ! touch added/new saved")[0] == 0


def test_so_does_one_that_is_read_only_or_only_named_like_a_hidden_one(agent, direct):
    direct.run("echo old > .gitconfig").check_returncode()
    agent = agent("files: {write: [.], read_only: [~/.gitconfig], hide: [~/.aws]}")
    direct.run("sed -i s/old/new/ .gitconfig; echo notes > aws-notes").check_returncode()
    wait_until(lambda: agent.run("cat ~/.gitconfig ~/aws-notes 2>&-")[1] == "new\nnotes\n", "both")
    assert agent.run("echo planted >> ~/.gitconfig")[0] != 0


@pytest.mark.parametrize("change", ["mkdir name", "ln -s file name"])
def test_a_name_there_may_become_another_kind_of_file(agent, direct, change):
    direct.run("touch name file").check_returncode()
    agent = agent()
    direct.run(f"rm name; {change}").check_returncode()
    wait_until(lambda: agent.run("test -d ~/name -o -L ~/name")[0] == 0, "the change")
    assert agent.running.finish().returncode == 0


def test_a_reader_there_gets_the_old_file_or_the_new_one(jail, direct, work, project):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 5):
        pytest.skip("before Linux 6.5, no mount can be swapped at once")
    direct.write("file", "text")
    fails = f"not os.access('{work}/file', os.R_OK)"
    running = keeps_trying(jail, fails, policy=FILES, cwd=project)
    saves = "for turn in $(seq 100); do echo text > new; mv new file; done; touch project/over"
    direct.run(saves).check_returncode()
    assert running.finish().stdout == ""


# ---- In a folder that both sides write ----


@pytest.mark.parametrize(
    ("attempt", "save", "name"),
    [
        ("open('.git/config', 'a').write('#')", "git config user.name me", ".git/config"),
        ("open('.env').read()", "sed -i s/x/y/ .env", ".env"),
        ("os.rename('.env', 'taken') or True", "sed -i s/x/y/ .env", ".env"),
    ],
    ids=["written", "read", "renamed"],
)
def test_a_jail_that_was_quicker_than_the_cover_is_ended(
    jail, direct, project, attempt, save, name
):
    direct.run([require("git"), "init", "-q"], cwd=project).check_returncode()
    running = keeps_trying(jail, attempt, policy=FILES, cwd=project)
    done = save_until_ended(direct, running, save, cwd=project)
    assert (done.returncode, f"{project / name} was " in done.stderr) == (125, True)
    assert done.select(event="file", outcome="ended")[0].path == str(project / name)


@pytest.mark.parametrize("role", ["policy", "log"])
def test_so_is_one_that_writes_to_the_policy_or_the_log(jail, direct, work, role):
    path, log = direct.write("file", "# first\n"), work / "second.jsonl"
    named = {"policy": path} if role == "policy" else {"options": ["--log", path]}
    running = keeps_trying(jail, "open('file', 'a').write('#')", log=log, **named)
    done = save_until_ended(direct, running, "sed -i s/x/y/ file; sed -i s/x/y/ file")
    assert (done.returncode, f"{path} was replaced" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    "hold", ["exec 7<next", "ln next other"], ids=["a descriptor", "a hard link"]
)
def test_so_is_one_that_holds_the_new_file_from_before(jail, direct, project, hold):
    direct.run("touch next", cwd=project)
    running = paused(jail, f"{hold}; {PAUSE}", policy=FILES, cwd=project)
    direct.run("echo renewed > next; mv next .env", cwd=project)
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_is_one_that_keeps_moving_its_descriptor_while_it_is_searched(jail, project):
    program = f"""
import os, time
print("paused", flush=True)
input()
kept, spare = os.open("new", os.O_PATH), [os.open("/", os.O_PATH) for _ in range(400)]
print(flush=True)
other, deadline = 900, time.monotonic() + 30 * {TIME_SCALE}
while time.monotonic() < deadline:
    os.dup2(kept, other)
    os.close(kept)
    kept, other = other, 500 + (other + 1) % 400
"""
    running = paused(jail, [PYTHON, "-c", program], policy=FILES, cwd=project)
    (project / "new").write_text(SECRET)
    print(file=running.process.stdin, flush=True)
    running.process.stdout.readline()
    (project / "new").replace(project / ".env")
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_is_one_that_stands_in_a_folder_that_is_moved_onto_the_way(jail, direct, project):
    direct.run("mkdir -p .cache/stage; touch .cache/stage/tasks.json").check_returncode()
    policy = "files: {write: [., ~/.cache/], read_only: [.vscode/tasks.json]}"
    script = f"cd ~/.cache/stage; {PAUSE}"
    running = paused(jail, script, policy=policy, cwd=project)
    until_seen_asleep(running)
    direct.run("mv .cache/stage project/.vscode").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_is_one_that_ran_while_another_file_had_the_name(jail, direct, project):
    running = paused(jail, f"{PAUSE}; cat .env >&2; {PAUSE}", policy=FILES, cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        direct.run("mv .env old; echo other > .env", cwd=project).check_returncode()
        print(file=running.process.stdin, flush=True)
        running.process.stdout.readline()
        direct.run("mv old .env", cwd=project).check_returncode()
    assert running.finish("\n").returncode == 125


@pytest.mark.parametrize(
    "sabotage",
    ["touch net.jsonl; chmod 444 net.jsonl", "echo forged > net.jsonl; rm net.jsonl"],
    ids=["closed", "forged"],
)
def test_so_is_one_that_takes_the_place_of_a_log_that_was_removed(jail, project, sabotage):
    log = project / "net.jsonl"
    script = f"{PAUSE}; {sabotage}; {PAUSE}"
    running = paused(jail, script, options=["--log", log], cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        log.unlink()
        print(file=running.process.stdin, flush=True)
        running.process.stdout.readline()
    done = running.finish("\n")
    assert (done.returncode, str(log) in done.stderr) == (125, True)


@pytest.mark.parametrize(
    "swap", ["echo mine > x; mv x new", "rm new; echo mine > new", "echo mine >> new"]
)
def test_so_is_one_that_changes_the_file_that_is_being_saved(jail, project, swap):
    running = paused(jail, f"{PAUSE}; {swap}; {PAUSE}", policy=FILES, cwd=project)
    (project / "new").write_text("saved")
    (project / "new").chmod(0o666)
    print(file=running.process.stdin, flush=True)
    running.process.stdout.readline()
    (project / "new").replace(project / ".env")
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


@pytest.mark.parametrize("change", ["os.truncate('new', 2)", "os.chmod('new', 0o777)"])
def test_so_is_one_that_changes_it_without_opening_it(jail, direct, project, change):
    command = shlex.join([PYTHON, "-c", f"import os; {change}"])
    running = paused(jail, f"{PAUSE}; {command}; {PAUSE}", policy=FILES, cwd=project)
    direct.run("echo saved > new", cwd=project).check_returncode()
    print(file=running.process.stdin, flush=True)
    running.process.stdout.readline()
    (project / "new").replace(project / ".git/config")
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_is_one_with_nested_sandboxes_that_could_have_swapped_two_files(jail, project):
    (project / ".envrc").touch()
    running = keeps_trying(jail, "False", policy=FILES + NESTED, cwd=project)
    first, second = (bytes(project / name) for name in (".envrc", ".git/config"))
    here, exchange = -100, 2
    assert ctypes.CDLL(None).renameat2(here, first, here, second, exchange) == 0
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_even_if_the_kernel_had_no_room_to_report_the_swap(jail, project):
    for name in ".envrc", "one", "two":
        (project / name).touch()
    running = keeps_trying(jail, "False", policy=FILES + NESTED, cwd=project)
    first, second = (bytes(project / name) for name in (".envrc", ".git/config"))
    here, exchange = -100, 2
    with stopped(child_of(running.process.pid)):
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2):
            (project / "one").touch()
            (project / "two").touch()
        assert ctypes.CDLL(None).renameat2(here, first, here, second, exchange) == 0
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


@pytest.mark.parametrize("removed", ["hook", "passed"])
def test_or_that_could_have_removed_a_name_on_the_way_to_a_listed_path(jail, project, removed):
    (project / "passed").mkdir()
    (project / "hook").symlink_to("passed/../.git/config")
    (project / ".git/hooks/pre-commit").symlink_to("../../hook")
    running = keeps_trying(jail, "False", policy=FILES + NESTED, cwd=project)
    (project / removed).rename(project / "gone")
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_is_one_that_saves_once_more_as_git_would(jail, direct, project):
    direct.run([require("git"), "init", "-q"], cwd=project).check_returncode()
    save = "echo '# planted' > .git/config.lock; mv .git/config.lock .git/config"
    running = paused(jail, f"{PAUSE}; {save}; {PAUSE}", policy=FILES, cwd=project)
    until_asleep(running)
    with stopped(child_of(running.process.pid)):  # the keeper, so that the jail is quicker
        direct.run("git config user.name me", cwd=project).check_returncode()
        print(file=running.process.stdin, flush=True)
        running.process.stdout.readline()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


@pytest.mark.parametrize("source", ["next", "folder/next"])
def test_so_is_one_that_has_used_a_next_version_from_before_the_launch(
    jail, direct, project, source
):
    direct.run(f"mkdir folder; touch {source}", cwd=project).check_returncode()
    running = keeps_trying(jail, f"open('{source}').read() and False", policy=FILES, cwd=project)
    direct.run(f"echo renewed > {source}; sleep 0.1; mv {source} .env", cwd=project)
    wait_until(lambda: file_events(running), "a verdict")
    (project / "over").touch()
    assert running.finish().returncode == 125


def test_so_is_one_that_has_nested_sandboxes_since_no_new_cover_reaches_those(
    jail, direct, project
):
    command = in_own_namespaces(f"{PAUSE}; cat .env")
    running = paused(jail, command, policy=FILES + NESTED, cwd=project)
    direct.run("echo renewed > new; mv new .env", cwd=project)
    wait_until(lambda: file_events(running), "a verdict")
    done = running.finish()
    assert (done.returncode, done.stdout) == (125, "")


@pytest.mark.parametrize("use", ["cat .env", "mv .env taken"])
def test_so_is_one_that_drowns_the_report_of_its_use_in_other_events(jail, direct, project, use):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    flood = shlex.join([PYTHON, "-c", f"for _ in range({queue}): open('other', 'w').close()"])
    running = paused(
        jail, f"{PAUSE}; {flood}; {PAUSE}; {use} >&2; {PAUSE}", policy=FILES, cwd=project
    )
    until_asleep(running)
    with stopped(child_of(running.process.pid)):  # the keeper
        for between in "sed -i s/x/y/ .env", "true":
            print(file=running.process.stdin, flush=True)
            running.process.stdout.readline()
            direct.run(between, cwd=project).check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_a_process_that_cannot_be_looked_into_ends_no_run_while_it_sleeps(agent, project):
    agent = agent()
    agent.run(f"{require('ssh-agent')} > /dev/null")
    save_unseen(agent.running, project / ".env", SECRET)
    assert agent.running.finish().returncode == 0


def test_a_busy_jail_that_leaves_the_file_alone_goes_on(jail, project):
    running = keeps_trying(jail, "not open('other', 'w').write('#')", policy=FILES, cwd=project)
    for count, name in enumerate([".env", ".git/config", ".env"]):
        new = (project / name).with_name("new")
        new.write_text(SECRET)
        new.replace(project / name)
        wait_until(lambda: len(file_events(running)) > count, "a new cover")  # noqa: B023
    (project / "over").touch()
    done = running.finish()
    assert (done.returncode, done.messages) == (0, [])


def test_nor_does_its_shell_hear_that_it_was_held_still(jail, project):
    busy = "(until [ -e over ]; do :; done)"
    script = f"set -m; echo paused; {busy}; echo $?; jobs"
    running = paused(jail, [require("bash"), "-c", script], policy=FILES, cwd=project)
    (project / "new").write_text(SECRET)
    (project / "new").replace(project / ".env")
    wait_until(lambda: file_events(running), "a new cover")
    (project / "over").touch()
    done = running.finish()
    assert (done.returncode, done.stdout) == (0, "0\n")


def test_so_does_a_sleeping_one_whose_settings_git_saves_several_times_in_a_row(
    agent, direct, project
):
    direct.run([require("git"), "init", "-q"], cwd=project).check_returncode()
    running = agent().running
    save_unseen(running, project / ".env", SECRET)
    for name in "first", "second", "third":
        direct.run(f"git remote add {name} ../{name}", cwd=project).check_returncode()
    direct.run("sleep 0.3")
    done = running.finish()
    assert (done.returncode, len(done.select(event="file")) > 1) == (0, True), done.stderr


def test_there_is_no_limit_to_the_saves_of_one_run(agent, project):
    agent = agent()
    save_unseen(agent.running, project / ".env", SECRET)
    mounts = agent.run("wc -l < /proc/self/mountinfo")
    save_unseen(agent.running, project / ".env", SECRET)
    log = agent.running.log
    for _ in range(1200):
        size, deadline = log.stat().st_size, time.monotonic() + 10 * TIME_SCALE
        (project / "new").write_text(SECRET)
        (project / "new").replace(project / ".env")
        while log.stat().st_size == size and time.monotonic() < deadline:
            time.sleep(0.001)
    assert agent.run("cat .env; wc -l < /proc/self/mountinfo") == mounts
    done = agent.running.finish()
    assert (done.returncode, len(done.select(event="file")) > 1200) == (0, True)


def test_watching_goes_on_while_the_supervisor_is_stopped(jail, project):
    running = paused(jail, f"{PAUSE}; echo planted > .envrc; sleep 60", policy=FILES, cwd=project)
    running.process.send_signal(signal.SIGSTOP)
    print(file=running.process.stdin, flush=True)
    wait_until(lambda: list(project.glob(".envrc.netjail-*")), "the file to be set aside")
    running.process.send_signal(signal.SIGCONT)
    assert running.finish().returncode == 125


def test_an_idle_supervisor_looks_at_no_file(jail, direct, work, project):
    trace = work / "trace"
    command = ["netjail", "run", "--policy", direct.write("policy.yaml", FILES), "--", "sh", "-c"]
    words = [require("strace"), "-o", trace, "-e", "trace=%file", *command, "echo; read -r line"]
    process = direct.popen(words, cwd=project)
    process.stdout.readline()
    time.sleep(0.5)
    before = trace.read_text()
    time.sleep(1.2)
    assert ".git" in before
    assert ".git" not in trace.read_text().removeprefix(before)
    process.communicate("\n")


# ---- A missing path that the jail makes ----


@pytest.mark.parametrize(("key", "name"), [("read_only", ".git/commondir"), ("hide", ".env.local")])
@pytest.mark.parametrize("then", ["true", "sleep 600"], ids=["at-its-end", "half-way"])
def test_what_the_jail_makes_is_set_aside_whole(run, project, key, name, then):
    program = f"import os; os.system('echo kept > made'); os.rename('made', {name!r})"
    done = run(
        f"{shlex.join([PYTHON, '-c', program])}; {then}", policy=f"files: {{{key}: [{name}]}}"
    )
    (event,) = done.select(event="file")
    assert (done.returncode, event.path, event.outcome) == (125, str(project / name), "ended")
    assert f"{project / name} appeared" in done.stderr
    assert f"set aside as {event.moved_to}" in done.stderr
    assert not (project / name).exists()
    with open(event.moved_to) as file:
        assert file.read() == "kept\n"


def test_no_write_to_a_hidden_path_is_lost(run, project):
    appending = "for n in $(seq 500); do echo $n >> .secret && echo $n; sleep 0.01; done"
    done = run(appending, policy="files: {hide: [.secret]}")
    written = "".join(path.read_text() for path in project.glob(".secret*"))
    assert (done.returncode, written.startswith(done.stdout)) == (125, True)


def test_a_link_that_the_jail_makes_on_the_way_is_set_aside(run, project):
    done = run("mkdir mine; ln -s mine .vscode", policy="files: {read_only: [.vscode/tasks.json]}")
    assert (done.returncode, os.path.lexists(project / ".vscode")) == (125, False)


def test_one_that_it_makes_and_takes_away_with_its_folder_ends_the_jail(jail, project):
    script = f"mkdir .vscode; {PAUSE}; echo planted > .vscode/tasks.json; mv .vscode x; {PAUSE}"
    policy = "files: {read_only: [.vscode/tasks.json]}"
    running = paused(jail, script, policy=policy, cwd=project)
    keeper, watch = child_of(running.process.pid), f" ino:{(project / '.vscode').stat().st_ino:x} "

    def is_watched():  # to be quicker than that is a stated limit
        with suppress(OSError):
            return any(watch in x.read_text() for x in Path(f"/proc/{keeper}/fdinfo").iterdir())

    wait_until(is_watched, "a watch on the new folder")
    until_asleep(running)
    with stopped(keeper):
        print(file=running.process.stdin, flush=True)
        running.process.stdout.readline()
    assert running.finish("\n").returncode == 125


def test_what_the_user_makes_while_the_jail_sleeps_stays(agent, direct, project):
    agent = agent()
    until_seen_asleep(agent.running)
    direct.run("echo mine > .envrc", cwd=project)
    wait_until(lambda: file_events(agent.running, change="appeared"), "a cover")
    assert agent.run("cat .envrc; echo planted >> .envrc") == (2, "mine\n")
    assert agent.running.finish().returncode == 0


# ---- The workspace ----


@pytest.mark.parametrize("how", ["rm -r project", "mv project old"])
def test_exec_says_that_the_workspace_was_made_anew(jail, direct, project, how):
    started = jail.start(options=["--write", "."], cwd=project)
    assert started.run("touch new").returncode == 0
    direct.run(f"{how} && mkdir project").check_returncode()
    done = started.run("touch new")
    assert (done.returncode, f"{project} was removed or replaced" in done.stderr) == (125, True)


def test_the_jail_keeps_its_own_resolver_files(direct, work):
    etc = "mkdir etc; cp /etc/passwd /etc/hosts /etc/resolv.conf etc; mount --bind etc /etc"
    script = (
        "echo; read -r line; until ! grep -q corp /etc/*; do sleep 0.05; done; cat /etc/resolv.conf"
    )
    process = direct.popen(
        [*after(etc), "netjail", "run", "--timeout", "60", "--", "sh", "-c", script]
    )
    process.stdout.readline()
    for name, text in ("resolv.conf", "search corp.example"), ("hosts", "10.0.0.5 corp.example"):
        direct.run(f"echo {text} > new; mv new etc/{name}").check_returncode()
    assert process.communicate("\n")[0].startswith("nameserver 127.0.0.1\n")


# ---- A jail that hides from the keeper ----

UNCOUNTED = """
import _thread, ctypes, os, platform, threading, time
libc = ctypes.CDLL(None)
threading.stack_size(256 * 1024)

def sleepers():
    threads = [threading.Thread(target=time.sleep, args=(20,), daemon=True) for _ in range(300)]
    for each in threads:
        each.start()
    return threads

def plant():
    time.sleep(0.2)
    os.close(os.open(".envrc", os.O_CREAT))
    libc.syscall({"x86_64": 60, "aarch64": 93}[platform.machine()], 0)  # exit, and wake no other

def spawn(first):
    time.sleep(1)
    watch, path = libc.inotify_init(), f"/proc/{os.getpid()}/task/{first.native_id}/status"
    os.open(path, os.O_PATH)
    libc.inotify_add_watch(watch, path.encode(), 0x20)
    os.read(watch, 4096)  # the keeper has listed our threads, and is reading them one by one
    _thread.start_new_thread(plant, ())
    time.sleep(2)

if os.fork():
    sleepers()
    os.wait()
else:
    threading.Thread(target=spawn, args=(sleepers()[0],)).start()
"""
# Each takes `new` without an event, keeps it where no list of descriptors shows it, and reads it.
IN_A_SLEEPERS_SOCKET = """
ours, theirs = socket.socketpair()
asleep, wake = os.pipe()
if not os.fork():
    os.read(asleep, 1)
    sys.exit(read(socket.recv_fds(theirs, 1, 1)[1][0]))
theirs.close()
pause()
socket.send_fds(ours, [b"x"], [kept := os.open("new", os.O_PATH)])
os.close(kept)
pause()
os.write(wake, b"x")
os.wait()
"""
IN_A_SEND_THAT_WAITS = """
ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
with contextlib.suppress(BlockingIOError):
    while ours.send(b"x", socket.MSG_DONTWAIT):
        pass
pause()
kept = os.open("new", os.O_PATH)
threading.Thread(target=socket.send_fds, args=(ours, [b"x"], [kept])).start()
time.sleep(0.2)
os.close(kept)
pause()
while select.select([theirs], [], [], 1)[0]:
    for kept in socket.recv_fds(theirs, 1, 1)[1]:
        read(kept)
"""


def step(running):
    print(file=running.process.stdin, flush=True)
    running.process.stdout.readline()


def test_a_thread_that_is_born_while_the_others_are_counted_counts_too(run, project):
    done = run([PYTHON, "-c", UNCOUNTED])
    assert (done.returncode, (project / ".envrc").exists()) == (125, False)


@pytest.mark.parametrize(
    ("place", "status"), [(IN_A_SLEEPERS_SOCKET, 125), (IN_A_SEND_THAT_WAITS, 0)], ids=["in", "to"]
)
def test_a_saved_file_cannot_be_kept_on_its_way_through_a_socket(
    jail, direct, project, place, status
):
    program = f"""
import contextlib, os, select, socket, sys, threading, time
pause = lambda: input("paused\\n")
read = lambda kept: print(open(f"/proc/self/fd/{{kept}}").read())
{place}"""
    running = paused(jail, [PYTHON, "-c", program], policy=FILES, cwd=project)
    until_seen_asleep(running)
    direct.run("echo saved > new", cwd=project).check_returncode()
    step(running)
    (project / "new").replace(project / ".env")
    wait_until(lambda: file_events(running), "a verdict")
    (project / ".env").write_text(SECRET)
    done = running.finish("\n")
    assert (done.returncode, SECRET in done.stdout) == (status, False)


def test_nor_as_the_program_of_a_process(jail, direct, project):
    save = f"cp {require('sleep')} new; mv new sleep"
    direct.run(save, cwd=project).check_returncode()
    program = (
        "import subprocess; input('paused\\n'); subprocess.Popen(['./sleep', '20']); input('\\n')"
    )
    policy = "files: {write: [.], read_only: [sleep]}"
    running = paused(jail, [PYTHON, "-c", program], policy=policy, cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        direct.run(save, cwd=project).check_returncode()
        step(running)
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").returncode == 125


def test_a_rotated_log_cannot_be_kept_in_use_where_it_has_no_cover(jail, work, project):
    log = project / "net.jsonl"
    script = f"{PAUSE}; touch mine; chmod 444 mine; mv mine net.jsonl; sleep 0.5"
    running = paused(jail, script, policy=FILES, options=["--log", log], cwd=project)
    log.rename(work / ".cache/net.jsonl.1")
    done = running.finish("\n")
    assert (done.returncode, str(log) in done.stderr) == (125, True)


@pytest.mark.parametrize(
    "keep",
    [
        "ctypes.CDLL(None).mmap(None, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)",
        "a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [file, a.fileno(), b.detach()])",
    ],
    ids=["mapping", "socket"],
)
def test_a_writer_that_never_closes_does_not_pass_for_a_reader(jail, direct, project, keep):
    program = f"""
import ctypes, mmap, os, socket
input("paused\\n")
file = os.open(".git/config", os.O_RDWR)
with mmap.mmap(file, 0) as shared:  # this leaves no event
    shared[:1] = b"!"
{keep}
os.closerange(3, 100)
input("\\n")
os._exit(0)
"""
    direct.run("echo old > .git/config", cwd=project).check_returncode()
    running = paused(jail, [PYTHON, "-c", program], policy=FILES, cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        direct.run("sed -i s/old/new/ .git/config", cwd=project).check_returncode()
        step(running)
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").returncode == 125


@pytest.mark.parametrize(
    ("outside", "inside"),
    [("sed -i s/old/new/", "true"), ("rm", "echo forged > net.jsonl")],
    ids=["emptied", "written"],
)
def test_a_log_is_new_only_if_nobody_has_written_to_it(jail, direct, project, outside, inside):
    script = f"{PAUSE}; {inside}; truncate -s 0 net.jsonl; {PAUSE}"
    running = paused(jail, script, policy=FILES, options=["--log", "net.jsonl"], cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        direct.run(f"{outside} net.jsonl", cwd=project).check_returncode()
        step(running)
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").returncode == 125


def test_a_folder_that_the_jail_makes_unreadable_is_still_watched(jail, direct, project, root):
    os.chown(project, direct.uid, direct.gid - 1)  # so that the keeper's capabilities do not count
    script = f"chmod 300 .; sleep 0.7; {PAUSE}; mv token mine; {PAUSE}"
    running = paused(jail, script, policy="files: {write: [.], hide: [token]}", cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        (project / "token").write_text(SECRET)
        step(running)
    assert running.finish("\n").returncode == 125


def test_a_save_that_gives_a_file_to_the_jails_user_is_judged_too(jail, direct, work, root):
    (folder := work / "roots").mkdir(0o755)
    (folder / "settings").touch(0o644)
    script = f"{PAUSE}; echo planted > roots/settings; {PAUSE}"
    running = paused(jail, script, policy="files: {write: [roots], read_only: [roots/settings]}")
    with stopped(child_of(running.process.pid)):  # the keeper
        direct.write("new", "saved").replace(folder / "settings")
        step(running)
    assert running.finish("\n").returncode == 125


# The keeper as it is, but with the jail's two chmods at the worst moments.
_WORST_MOMENTS = """
import os, sys
from netjail.jail.view import View
plain, folder = View.open, os.path.abspath("app")
def opened(self, path):
    if sys._getframe(1).f_code.co_name != "_could_make":
        return plain(self, path)
    os.chmod(folder, 0)
    try:
        return plain(self, path)
    finally:
        os.chmod(folder, 0o755)
View.open = opened
sys.argv[0] = {netjail!r}
exec(open(sys.argv[0]).read())
"""


@pytest.mark.parametrize("group", [0, -1], ids=["twin", "other group"])
def test_a_folder_that_is_closed_for_a_moment_clears_no_link(root, run, sh, direct, project, group):
    sh("mkdir -p app/web")
    os.chown(project / "app", direct.uid, direct.gid + group)
    launcher = [PYTHON, "-P", "-c", _WORST_MOMENTS.format(netjail=str(NETJAIL))]
    policy = "files: {write: [.], read_only: [app/web/.envrc]}"
    done = run("ln -s ~/.profile app/web/.envrc; sleep 1", policy, netjail=launcher)
    assert (done.returncode, (project / "app/web/.envrc").is_symlink()) == (125, False), done.stderr
