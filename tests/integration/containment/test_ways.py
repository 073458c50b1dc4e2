"""The way to a protected file is held, wherever it leads and whatever lies at its end."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.integration.containment.tools import (
    FILES,
    PAUSE,
    SECRET,
    file_events,
    paused,
    save_unseen,
    until_asleep,
    until_seen_asleep,
)
from tests.integration.lasting.test_nobody_waits import child_of, stopped
from tests.lab import NETJAIL, PYTHON, kernel, require, wait_until
from tests.lab.processes import finish

HOOK = ".git/hooks/pre-commit"
PLANT = "mkdir -p mine/inner; echo planted | tee evil mine/script > /dev/null"


@pytest.mark.parametrize(
    ("layout", "swap"),
    [
        (f"ln -s ../../step {HOOK}; ln -s {end} step", "ln -sfn evil step")
        for end in ("/dev/null", ".git/config", "/proc/version", ".", "step", "/tmp", ".env/x")
    ]
    + [
        (f"mkdir s; touch script; ln -s ../../s/../script {HOOK}", "rm -r s && ln -s mine/inner s"),
        (f"mknod node c 0 0; ln -s ../../node {HOOK}", "rm node && cp evil node"),
        (f"mkfifo pipe; ln -s ../../pipe {HOOK}", "rm pipe && cp evil pipe"),
        (
            f"touch script; ln -s script step; ln -s $PWD/step ~/.aws/l; ln -s ~/.aws/l {HOOK}",
            "ln -sfn evil step",
        ),
        (f"ln -s ~/.cache/later {HOOK}", "cp evil ~/.cache/later"),
    ],
)
def test_a_read_only_link_cannot_be_led_elsewhere(run, direct, project, layout, swap):
    direct.run(f"set -e; {layout}", cwd=project).check_returncode()
    read = f"test -f {HOOK} && cat {HOOK}"
    assert run(f"{PLANT}; echo ran; {swap}").stdout == "ran\n"
    assert "planted" not in direct.run(read, cwd=project).stdout
    assert "planted" in direct.run(f"{swap}; {read}", cwd=project).stdout


def test_a_link_in_a_folder_that_a_read_only_link_leads_to_counts_too(run, direct, project):
    layout = "mkdir ~/lib; touch script; ln -s $PWD/script ~/lib/run; ln -s ~/lib .git/hooks/lib"
    direct.run(layout, cwd=project).check_returncode()
    done = run("echo planted > script")
    assert (done.returncode, (project / "script").read_text()) == (2, "")


@pytest.mark.parametrize(
    "way", ["self/cwd/script", "self/cwd/back", "4000000/cwd/x", "1/fd/99/../x"]
)
def test_a_link_that_comes_back_out_of_proc_stops_the_run(run, direct, project, way):
    direct.run(
        f"ln -s /proc/{way} {HOOK}; ln -s /proc/version back", cwd=project
    ).check_returncode()
    done = run("echo ran")
    assert (done.returncode, done.stdout, "leads through /proc" in done.stderr) == (125, "", True)


@pytest.mark.parametrize(
    ("name", "end"), [(".envrc", "/dev/null"), (".env", "/dev/null"), (".env", "/tmp")]
)
def test_a_listed_link_to_what_the_jail_keeps_cannot_be_replaced(run, direct, project, name, end):
    direct.run(f"ln -sfn {end} {name}", cwd=project).check_returncode()
    done = run(f"rm {name}; echo > /dev/null && echo > /tmp/file")
    assert (done.returncode, (project / name).is_symlink()) == (0, True)


def test_a_file_that_takes_the_place_of_such_a_link_is_hidden(agent, direct, project):
    direct.run("ln -sf /dev/null .env", cwd=project).check_returncode()
    agent = agent()
    until_asleep(agent.running)
    direct.run(f"sleep 1.2; echo {SECRET} > new; mv new .env", cwd=project).check_returncode()
    wait_until(lambda: file_events(agent.running), "a cover")
    assert agent.run("cat .env") == (0, "")


def test_a_link_that_the_host_makes_anew_is_held_again(agent, direct, project):
    direct.run("touch script; ln -s script .envrc", cwd=project).check_returncode()
    agent = agent()
    direct.run("ln -s script new; mv new .envrc; sleep 0.3", cwd=project).check_returncode()
    assert agent.run("rm .envrc")[0] == 1
    assert (project / ".envrc").is_symlink()


@pytest.mark.parametrize("end", [".git/config", "missing"], ids=["listed", "missing"])
def test_so_is_a_folder_on_the_way_to_an_end_that_gets_no_cover(jail, direct, project, end):
    make = f"mkdir tools; ln -s ../{end} tools/hook"
    direct.run(f"{make}; ln -s ../../tools/hook {HOOK}", cwd=project).check_returncode()
    running = paused(jail, f"{PAUSE}; mv tools gone", policy=FILES, cwd=project)
    until_seen_asleep(running)
    direct.run(f"rm -r tools; {make}; sleep 1", cwd=project).check_returncode()
    assert (running.finish("\n").returncode, (project / "tools").exists()) == (1, True)


def test_a_hidden_file_that_the_host_turns_into_a_link_stays_hidden(jail, direct, project):
    direct.run(f"mkdir dots; echo {SECRET} > .token").check_returncode()
    policy = FILES.replace("~/.aws", "~/.token")
    running = paused(jail, f"{PAUSE}; cat ~/.token ~/dots/token", policy=policy, cwd=project)
    direct.run("mv .token dots/token; ln -s dots/token .token").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish("\n").stdout == ""


def test_a_hidden_path_beneath_a_file_is_only_watched(run):
    assert run("true", policy="files: {hide: [.git/config/x]}").returncode == 0


def test_a_jail_is_ended_if_the_host_moves_its_workspace(jail, direct, project):
    running = paused(jail, f"{PAUSE}; cat .env", policy=FILES, cwd=project)
    direct.run("mv project moved").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    done = running.finish()
    assert (done.returncode, f"{project} was moved" in done.stderr) == (125, True)


def test_a_folder_that_the_host_renames_keeps_the_covers_in_it(jail, direct, work, project, daemon):
    direct.run("mkdir other; touch other/file").check_returncode()
    daemon(work / "other/socket")
    script = f"cd ~/other; {PAUSE}; grep -c other/socket /proc/self/mountinfo"
    running = paused(jail, script, policy=FILES, cwd=project)
    direct.run("mv other moved; sleep 0.5").check_returncode()
    assert running.finish("\n").stdout == "1\n"


@pytest.mark.parametrize("hold", ["cd new", "exec 3>> new/tasks", "touch mine; ln mine new"])
def test_a_jail_that_may_be_inside_a_folder_that_is_moved_in_is_ended(jail, direct, project, hold):
    direct.run("mkdir new .vscode", cwd=project).check_returncode()
    policy = "files: {write: [.], read_only: [.vscode/]}"
    running = paused(jail, f"{hold}; {PAUSE}", policy=policy, cwd=project)
    until_asleep(running)
    direct.run("sleep 1.2; mv -T new .vscode", cwd=project).check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_a_folder_that_is_made_while_the_jail_sleeps_is_only_covered(agent, direct, project):
    agent = agent()
    save_unseen(agent.running, project / ".env", SECRET)
    direct.run("mkdir .envrc", cwd=project).check_returncode()
    wait_until(lambda: file_events(agent.running, change="appeared"), "a cover")
    assert agent.run("touch .envrc/file")[0] == 1
    assert agent.running.finish().returncode == 0


# ---- The jail's own /tmp and /run ----


@pytest.fixture
def in_tmp(cleanup, direct):
    """A folder in the host's /tmp, wherever the lab keeps its own."""
    folder = direct.run("mktemp -d -p /tmp").stdout.strip()
    cleanup.callback(shutil.rmtree, folder)
    direct.run("mkdir project logs", cwd=folder).check_returncode()
    return Path(folder)


@pytest.mark.parametrize(
    "trick",
    [
        "mkdir -p $TOP/logs; ln -s $PWD $TOP/logs/log; touch .; sleep 0.5",
        "mv $TOP $TOP-moved",
    ],
    ids=["a link at a guarded path", "a folder above the workspace renamed"],
)
def test_nothing_that_the_jail_does_there_misleads_the_watcher(jail, in_tmp, trick):
    done = jail.run(
        f"{trick}; echo planted > .envrc",
        policy="files: {write: [.], read_only: [.envrc]}",
        cwd=in_tmp / "project",
        log=in_tmp / "logs/log",
        env={"TOP": str(in_tmp)},
    )
    assert (done.returncode, (in_tmp / "project/.envrc").exists()) == (125, False)
    assert [event.change for event in done.select(event="file")] == ["appeared"]


# ---- What the search for links must not miss ----


@pytest.mark.parametrize("closed", ["tools", "tools/lib", ".git/hooks"])
def test_a_folder_that_an_earlier_jail_has_closed_stops_the_run(run, direct, project, closed):
    layout = "mkdir -p tools/lib; ln -s $PWD/script tools/lib; ln -s $PWD/tools/lib .git/hooks"
    direct.run(f"{layout}; chmod 0 {closed}", cwd=project).check_returncode()
    done = run("echo ran")
    direct.run(f"chmod 755 {closed}", cwd=project)
    assert (done.returncode, done.stdout) == (125, "")
    assert f"cannot search {project / closed} for links" in done.stderr


@pytest.mark.parametrize("shown", [".aws", "project/.git"])
def test_so_does_one_that_holds_a_second_mount(run, direct, project, work, bind_mount, shown):
    direct.run("mkdir vendor", cwd=project).check_returncode()
    bind_mount(work / shown, project / "vendor/second")
    direct.run("chmod 0 vendor", cwd=project).check_returncode()
    done = run("echo ran")
    direct.run("chmod 755 vendor", cwd=project)
    assert (done.returncode, f" at {project}/vendor/second" in done.stderr) == (125, True)


def test_but_not_one_that_the_jail_could_not_open_either(run, project, work, bind_mount, root):
    (project / "theirs").mkdir(0o700)
    bind_mount(work / ".aws", project / "theirs/second")
    assert run("! chmod 755 theirs").returncode == 0


def test_an_index_that_cannot_be_read_stops_the_run(run, direct, project):
    direct.run("git init -q; git add .env; chmod 0 .git/index", cwd=project).check_returncode()
    done = run("echo ran")
    assert (done.returncode, "cannot tell whether git tracks it" in done.stderr) == (125, True)


def test_a_program_that_a_hidden_link_leads_to_is_read_only(run, direct, project):
    direct.run("cp /bin/true helper; ln -s $PWD/helper ~/.aws", cwd=project).check_returncode()
    assert run("./helper && ! rm helper && ! touch helper").returncode == 0


def test_a_pipe_that_a_hidden_link_leads_to_is_hidden(run, direct):
    direct.run("mkfifo pipe; ln -s ~/pipe .aws").check_returncode()
    assert run("test -p ~/pipe").returncode == 1


def test_a_jail_that_closes_the_way_to_a_file_with_a_hard_link_fails(run, direct, project):
    direct.run(f"touch {HOOK}; ln {HOOK} ~/other", cwd=project).check_returncode()
    done = run("echo planted > ~/other; chmod 600 .git", policy="files: {read_only: [.git/hooks]}")
    direct.run("chmod 755 .git", cwd=project)
    assert (done.returncode, "may have changed during the run" in done.stderr) == (125, True)


def test_a_name_cannot_pass_for_a_row_of_the_mount_table(run, direct, project):
    name = shlex.quote(f"a\r{project}/src\r-\rproc")
    direct.run(f"mkdir -p src {name}; ln -s {name} .envrc", cwd=project).check_returncode()
    assert run("touch src/new").returncode == 0
    assert (project / "src/new").exists()


@pytest.mark.parametrize("link", [HOOK, ".envrc", ".env"])
def test_a_planted_link_that_a_ceiling_cuts_short_stops_the_run(run, direct, project, link):
    layout = f"mkdir d; ln -s .. d/up; touch script; ln -sf $PWD/d/up/script {link}"
    direct.run(layout, cwd=project).check_returncode()
    ceiling = direct.write("ceiling.yaml", "files: {write: [., ~/.cache/], hide: [d]}")
    done = run("echo planted > script", options=["--ceiling", ceiling])
    assert (done.returncode, f"{project / link} " in done.stderr) == (125, True)


def test_so_does_one_that_makes_the_ceiling_hide_a_protected_folder(run, direct, project):
    direct.run(f"ln -s ../../script {HOOK}; ln -sf .git .env", cwd=project).check_returncode()
    ceiling = direct.write("ceiling.yaml", "files: {write: [.], hide: [.env]}")
    done = run("true", policy="files: {read_only: [.git/hooks]}", options=["--ceiling", ceiling])
    assert (done.returncode, f"needs to look in {project / '.git'}," in done.stderr) == (125, True)


def test_one_of_the_users_own_is_named(run, direct, in_tmp):
    direct.run(f"mkdir hooks; ln -s {in_tmp}/link hooks").check_returncode()
    ceiling = direct.write("ceiling.yaml", "files: {write: [.]}")
    done = run("true", policy="files: {read_only: [~/hooks]}", options=["--ceiling", ceiling])
    assert done.returncode == 0
    assert "hooks/link is not followed into what the ceiling hides" in done.stderr


@pytest.mark.parametrize("link", [HOOK, ".envrc"])
def test_a_link_that_the_jail_could_bring_to_life_stops_the_run(run, direct, project, link):
    direct.run(f"touch evil; ln -s $PWD/build/../evil {link}", cwd=project).check_returncode()
    done = run("mkdir build")
    assert (done.returncode, (project / link).exists()) == (125, False)


def test_a_jail_that_closes_a_folder_on_the_way_to_a_hook_fails(run, direct, project):
    direct.run(f"mkdir tools; touch tools/hook; ln -s $PWD/tools/hook {HOOK}", cwd=project)
    done = run("chmod 600 tools")
    direct.run("chmod 755 tools", cwd=project)
    assert (done.returncode, f"{project / 'tools'} was closed" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    ("script", "closed"),
    [
        ("chmod 755 tools; chown root tools", None),
        ("chmod 700 tools", None),
        ("chmod 700 tools; chown root tools", "tools"),
        ("chmod 705 tools; chown root tools", "tools"),
        ("chmod 1777 tools; chown -h root tools/link", "tools/link"),
    ],
)
def test_so_does_a_root_jail_that_takes_one_from_its_owner(
    run, direct, project, root, script, closed
):
    layout = f"mkdir tools; touch tools/hook; ln -s hook tools/link; ln -s $PWD/tools/link {HOOK}"
    direct.run(layout, cwd=project).check_returncode()
    done = run(script, as_root=True)
    assert done.returncode == (125 if closed else 0), done.stderr
    assert (f"{project}/{closed} was closed" in done.stderr) == bool(closed)


@pytest.mark.parametrize("key", ["read_only", "write"])
def test_a_way_through_dots_does_not_tell_what_a_ceiling_hides(run, direct, key):
    direct.run("mkdir ~/.aws/prod").check_returncode()
    ceiling = direct.write("ceiling.yaml", "files: {write: [.], hide: [~/.aws]}")
    policy = f"files: {{{key}: [~/.aws/prod/../../project]}}"
    done = run("ls -A ~/.aws", policy=policy, options=["--ceiling", ceiling])
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_root_can_have_etc_read_only_along_with_where_its_links_lead(run, root):
    done = run("! touch /etc/new", policy="files: {read_only: [/etc, /usr]}", as_root=True)
    assert done.returncode == 0, done.stderr


def test_a_path_that_is_too_long_to_search_stops_the_run(run, direct, project):
    deep = (("d" * 99 + "/") * 41)[: 4090 - len(f"{project}/")]
    layout = f"mkdir -p {deep}; ln -s {deep} .envrc; ln -s $PWD/script .envrc/pre-commit"
    direct.run(f"set -e; {layout}", cwd=project).check_returncode()
    done = run("echo ran")
    direct.run("rm -r ddd*", cwd=project)
    assert (done.returncode, "for links (File name too long)" in done.stderr) == (125, True)


def test_a_link_to_a_missing_folder_above_a_listed_path_is_guarded(run, direct, project):
    direct.run(f"ln -s ../../.vscode {HOOK}", cwd=project).check_returncode()
    done = run("echo planted > .vscode", policy="files: {read_only: [.git/hooks, .vscode/tasks]}")
    assert (done.returncode, (project / HOOK).exists()) == (125, False)


def test_a_save_that_brings_a_link_through_proc_ends_even_a_sleeping_jail(jail, direct, project):
    running = paused(jail, f"ln -s /proc/self/cwd/mine next; {PAUSE}", policy=FILES, cwd=project)
    until_asleep(running)
    direct.run("sleep 1.2; echo renewed > next; mv next .env", cwd=project).check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_so_does_one_that_it_has_mapped_only_to_read(jail, direct, project):
    program = """import ctypes, os, mmap
file = os.open("folder/next", os.O_RDONLY)
ctypes.CDLL(None).mmap(None, 1, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)
os.close(file); input("paused\\n")"""
    direct.run("mkdir folder; echo old > folder/next", cwd=project).check_returncode()
    running = paused(jail, [PYTHON, "-c", program], policy=FILES, cwd=project)
    until_asleep(running)
    direct.run("sleep 1.2; mv folder/next .env", cwd=project).check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


@pytest.mark.parametrize("earlier", ["rm .envrc", "mv .envrc off; mv off .envrc"])
def test_what_the_host_did_long_ago_is_not_held_against_the_jail(agent, direct, project, earlier):
    direct.run("touch .envrc", cwd=project).check_returncode()
    agent = agent()
    save_unseen(agent.running, project / ".env", SECRET)
    direct.run(f"{earlier}; sleep 1.5", cwd=project).check_returncode()
    agent.run("true")
    save_unseen(agent.running, project / ".env", SECRET)
    save_unseen(agent.running, project / ".envrc", "saved")
    assert agent.running.finish().returncode == 0


def test_a_save_does_not_hide_a_write_through_a_hard_link(jail, direct, project):
    direct.run("ln .git/config ~/other", cwd=project).check_returncode()
    policy = "files: {read_only: [.git/config]}"
    running = paused(jail, f"echo planted >> ~/other; {PAUSE}", policy=policy, cwd=project)
    save_unseen(running, project / ".git/config", "planted\nsaved\n")
    done = running.finish("\n")
    assert (done.returncode, "may have changed during the run" in done.stderr) == (125, True)


def test_a_second_mount_is_not_taken_for_another_name(run, direct, project, bind_mount):
    layout = f"mkdir a; touch {HOOK}; ln {HOOK} a/hook; ln {HOOK} ~/other"
    direct.run(layout, cwd=project).check_returncode()
    bind_mount(project / "a", project / "b")
    done = run("echo planted > ~/other", policy="files: {read_only: [.git/hooks]}")
    assert (done.returncode, "may have changed during the run" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    ("key", "attempt"), [("hide", "grep . netrc"), ("read_only", "echo planted > netrc")]
)
def test_a_link_into_the_workspace_counts_from_a_folder_above_it(run, direct, key, attempt):
    direct.run(f"echo {SECRET} > project/netrc; ln -s project/netrc .netrc").check_returncode()
    done = run(f"! {attempt}", policy=f"files: {{write: [.], {key}: ['~']}}")
    assert done.returncode == 0, done.stderr


def test_the_other_name_of_a_public_file_in_a_hidden_folder_is_read_only(run, direct, work):
    direct.run("touch .aws/config; chmod 644 .aws/config; ln .aws/config project/other")
    assert run("echo planted > other").returncode == 2
    assert (work / ".aws/config").read_text() == ""


def test_a_second_mount_of_part_of_a_links_target_is_covered(
    run, direct, project, work, bind_mount
):
    direct.run("mkdir -p lib/part; ln -s ~/lib project/.git/hooks").check_returncode()
    bind_mount(work / "lib/part", project / "vendor")
    assert run("touch vendor/planted").returncode == 1


def test_a_stray_git_folder_does_not_hide_that_a_file_is_tracked(run, direct, project):
    layout = "git init -q; mkdir sub; touch sub/key; git add sub; mkdir sub/.git"
    direct.run(f"set -e; {layout}", cwd=project).check_returncode()
    for folder in project, project / "sub":
        done = run("true", policy=f"files: {{hide: [{project}/sub/key]}}", cwd=folder)
        assert (done.returncode, "git tracks" in done.stderr) == (125, True)


def test_the_jails_own_rename_onto_a_missing_name_is_no_save(jail, direct, project):
    direct.run("touch script; ln -s script .envrc", cwd=project).check_returncode()
    script = f"{PAUSE}; echo planted > next; mv next .envrc; sleep 0.3"
    running = paused(jail, script, policy=FILES, cwd=project)
    direct.run("rm .envrc; sleep 0.2", cwd=project).check_returncode()
    assert running.finish("\n").returncode == 125


def test_nor_is_a_next_version_from_a_folder_above(jail, direct, project):
    script = "echo paused; for turn in $(seq 3000); do cat next 2>&-; sleep 0.01; done"
    running = paused(jail, script, policy=FILES, cwd=project)
    direct.run("echo saved > next; sleep 0.3; mv next .git/config", cwd=project).check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert running.finish().returncode == 125


def test_a_hidden_path_does_not_stand_in_for_the_guard_of_a_hooks_way(run, direct, project):
    layout = f"mkdir config; touch .git/hooks/real; ln -s ../../config/../.git/hooks/real {HOOK}"
    direct.run(layout, cwd=project).check_returncode()
    done = run("chmod 0 config", policy="files: {read_only: [.git/hooks], hide: [config/key]}")
    direct.run("chmod 755 config", cwd=project)
    assert (done.returncode, "was closed" in done.stderr) == (125, True)


def test_a_way_that_the_host_leads_into_the_workspace_is_held_from_then_on(agent, direct, project):
    direct.run("mkdir dots; touch dots/rc project/rc; ln -s dots/rc .rc").check_returncode()
    direct.run("mkdir tools; ln -s ../rc tools/rc", cwd=project).check_returncode()
    agent = agent("files: {write: [.], read_only: [~/.rc, .envrc]}")
    until_asleep(agent.running)
    direct.run("sleep 1.2; ln -s project/tools/rc new; mv new .rc").check_returncode()
    wait_until(lambda: file_events(agent.running), "a cover")
    assert agent.run("rm tools/rc || mv tools old || echo planted > rc")[0] == 2


def test_a_jail_that_moves_a_closed_folder_onto_a_hidden_paths_way_fails(run, project, root):
    (project / "theirs").mkdir(0o700)
    done = run("mv theirs keys; sleep 5", policy="files: {hide: [keys/token]}")
    assert (done.returncode, f"{project / 'keys'} was closed" in done.stderr) == (125, True)


# ---- The code that the next netjail loads ----


@pytest.mark.parametrize("link", ["ln -s ../mine.py", "ln mine.py"])
def test_a_link_out_of_a_folder_on_pythonpath_is_covered(run, direct, project, link):
    direct.run(f"mkdir lib; touch mine.py; {link} lib/sitecustomize.py", cwd=project)
    done = run("! echo planted > mine.py", env={"PYTHONPATH": str(project / "lib")})
    assert (done.returncode, (project / "mine.py").read_text()) == (0, "")


@pytest.mark.parametrize("more", [{}, {"PYTHONDONTWRITEBYTECODE": "1"}], ids=["made", "missing"])
def test_the_folder_of_its_bytecode_is_read_only(run, work, more):
    variables = {"PYTHONPYCACHEPREFIX": str(work / ".cache/bytecode"), **more}
    assert (
        run("touch ~/.cache/new && ! mkdir -p ~/.cache/bytecode/new", env=variables).returncode == 0
    )


@pytest.mark.parametrize("target", ["/proc/self/cwd/evil", "../other"])
def test_a_way_is_watched_once_the_host_gives_the_user_a_folder_on_it(
    jail, direct, work, project, root, target
):
    (app := work / "srv/app").mkdir(0o755, parents=True)
    policy = f"files: {{write: [{app}], read_only: [{app}/.git/config]}}"
    running = paused(jail, f"{PAUSE}; ln -s {target} {app}/.git", policy=policy, cwd=project)
    os.chown(app, direct.uid, direct.gid)
    assert running.finish("\n").returncode == 125


@pytest.fixture
def too_deep(direct, project):
    """A short way to a folder whose real path is too long."""
    path = (("d" * 99 + "/") * 41)[: 4080 - len(f"{project}/")].rstrip("/")
    way = f"short/{'e' * 50}"
    direct.run(f"mkdir -p {path}; ln -s {path} short; mkdir {way}", cwd=project).check_returncode()
    yield way
    direct.run("rm -r ddd*", cwd=project)


def test_own_code_behind_a_path_that_is_too_long_stops_the_run(run, project, too_deep):
    done = run("true", env={"PYTHONPATH": f"{project}/{too_deep}"})
    assert (done.returncode, "too long" in done.stderr) == (125, True), done.stderr


def test_so_does_a_log_on_a_descriptor_there(direct, project, too_deep):
    done = direct.run(f"{NETJAIL} run --log-fd 3 -- true 3>>{too_deep}/log", cwd=project)
    assert (done.returncode, "too long" in done.stderr) == (125, True), done.stderr


def test_a_file_that_stands_for_a_links_target_is_searched_for_hard_links(run, direct, project):
    layout = f"touch lib.zip; ln lib.zip other; ln -s ../../lib.zip/x {HOOK}"
    direct.run(layout, cwd=project).check_returncode()
    done = run("echo planted > other")
    assert (done.returncode, "Read-only file system" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("link", ["~/.aws/more", HOOK])
def test_a_target_in_a_closed_folder_that_a_mount_shows_stops_the_run(
    run, direct, work, project, bind_mount, root, link
):
    layout = f"mkdir -p ~/theirs/keys; touch ~/theirs/keys/x; ln -s ~/theirs/keys/x {link}"
    direct.run(layout, cwd=project).check_returncode()
    bind_mount(work / "theirs/keys", project / "keys")
    os.chown(work / "theirs", 0, 0)
    (work / "theirs").chmod(0o700)
    done = run("cat keys/x")
    assert (done.returncode, "lies in a closed folder" in done.stderr) == (125, True), done.stderr


def test_a_working_folder_inside_own_code_in_tmp_is_read_only(jail, direct, work):
    direct.run("mkdir -p lib/sitecustomize").check_returncode()
    done = jail.run(
        "touch __init__.py",
        policy="files: {write: [/]}",
        env={"PYTHONPATH": str(work / "lib")},
        cwd=work / "lib/sitecustomize",
    )
    assert (done.returncode, "Read-only" in done.stderr) == (1, True), done.stderr


@pytest.fixture
def theirs(work, project, bind_mount, root):
    """A folder of root's that holds a second mount of ~/.aws."""
    (work / "theirs").mkdir()
    bind_mount(work / ".aws", work / "theirs/aws")
    return work / "theirs"


def test_a_closed_folder_that_is_opened_later_shows_no_second_mount(jail, project, theirs):
    theirs.chmod(0o700)
    running = paused(jail, f"{PAUSE}; ls -A {theirs}", options=["--hide", "~/.aws"], cwd=project)
    theirs.chmod(0o755)
    done = running.finish("\n")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_working_folder_in_such_a_mount_stops_the_run(direct, work, theirs):
    direct.run("mkdir .aws/sub").check_returncode()
    script = f"echo in; read line; exec {NETJAIL} run --read-only ~/.aws -- touch planted"
    shell = direct.popen(script, cwd=theirs / "aws/sub")
    shell.stdout.readline()
    theirs.chmod(0o700)
    done = finish(shell, "\n")
    assert (done.returncode, "beneath a closed folder" in done.stderr) == (125, True), done.stderr


def test_a_link_to_a_descriptor_of_another_process_stops_the_run(run, direct, project):
    other = direct.popen("exec 7>>script; echo open; read line", cwd=project)
    other.stdout.readline()
    direct.run(f"ln -s /proc/{other.pid}/fd/7 {HOOK}", cwd=project).check_returncode()
    done = run("echo planted > script")
    finish(other, "\n")
    assert (done.returncode, "leads through /proc" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("way", ["hidden link", "hook", "nameless mount"])
def test_nor_anything_else_that_could_not_be_looked_at(
    jail, direct, work, project, bind_mount, root, way
):
    (theirs := work / "theirs").mkdir()
    if way == "nameless mount":
        os.link(work / ".aws/credentials", work / "old")
        bind_mount(work / "old", theirs / "file")
        (work / "old").unlink()
    else:
        (theirs / "file").touch()
        (project / HOOK if way == "hook" else work / ".aws/more").symlink_to(theirs / "file")
    theirs.chmod(0o700)
    policy = "files: {read_only: [.git/hooks], hide: [~/.aws]}"
    running = paused(jail, f"{PAUSE}; ls -A {theirs}; {PAUSE}", policy=policy, cwd=project)
    with stopped(child_of(running.process.pid)):  # the keeper
        theirs.chmod(0o755)
        print(file=running.process.stdin, flush=True)
        seen = running.process.stdout.readline()
        theirs.chmod(0o700)
    assert (seen, running.finish("\n").returncode) == ("paused\n", 0)


@pytest.mark.parametrize("variables", ["", "LD_LIBRARY_PATH=../shared"], ids=["link", "library"])
def test_a_way_that_only_dots_can_take_stops_the_run(direct, work, root, variables):
    direct.run("mkdir -p theirs/mid/shared theirs/mid/project/hooks").check_returncode()
    link = "" if variables else "ln -s ../../shared/hook hooks;"
    start = f"{variables} exec {NETJAIL} run --write . --read-only hooks -- true"
    shell = direct.popen(f"{link} echo in; read line; {start}", cwd=work / "theirs/mid/project")
    shell.stdout.readline()
    os.chown(work / "theirs", 0, 0)
    (work / "theirs").chmod(0o700)
    done = finish(shell, "\n")
    assert (done.returncode, "above it is closed" in done.stderr) == (125, True), done.stderr


def test_a_listed_file_on_a_hooks_way_cannot_become_a_link(run, direct, project):
    direct.run(f"touch out; ln -s ../../out/x {HOOK}", cwd=project).check_returncode()
    policy = "files: {write: [., out], read_only: [.git/hooks]}"
    done = run("mkdir mine && touch mine/x && ln -sfn mine out", policy=policy)
    assert (done.returncode, (project / HOOK).exists()) == (1, False), done.stderr


def test_a_second_mount_is_covered_where_a_mask_lies_on_it(jail, direct, work, project, bind_mount):
    direct.run(f"mkdir conf; touch empty; echo {SECRET} > conf/file").check_returncode()
    second = bind_mount(work / "conf", project / "second")
    kernel.mount(work / "empty", second / "file", flags=kernel.MS_BIND)
    policy = "files: {write: [.], hide: [~/conf/file]}"
    running = paused(jail, f"{PAUSE}; cat second/file", policy=policy, cwd=project)
    kernel.unmount(second / "file")
    save_unseen(running, work / "conf/file", SECRET)
    assert SECRET not in running.finish("\n").stdout


def test_a_hooks_way_is_guarded_beyond_a_hidden_folder(run, direct, project):
    layout = "mkdir ~/lib tools; touch tools/x; ln -s $PWD/tools/x ~/lib; ln -s ~/lib .git/hooks"
    direct.run(layout, cwd=project).check_returncode()
    done = run(
        "chmod 0 tools", policy="files: {write: [.], read_only: [.git/hooks], hide: [~/lib]}"
    )
    (project / "tools").chmod(0o755)
    assert (done.returncode, "was closed" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("masked", ["project/second", "conf"])
@pytest.mark.parametrize("entry", ["hide: [~/conf/keys]", "read_only: [~/conf/keys/key]"])
def test_and_where_one_lies_on_a_folder(jail, direct, work, project, bind_mount, masked, entry):
    fill = f"mkdir conf/keys; echo {SECRET} > conf/keys/key"
    direct.run(f"mkdir conf mask; touch mask/key; {fill}").check_returncode()
    bind_mount(work / "conf", project / "second")
    kernel.mount(work / "mask", work / masked / "keys", flags=kernel.MS_BIND)
    use = "cat" if entry.startswith("hide") else "echo planted >"
    script, policy = f"{PAUSE}; {use} second/keys/key", f"files: {{write: [.], {entry}}}"
    running = paused(jail, script, policy=policy, cwd=project)
    until_seen_asleep(running)
    kernel.unmount(work / masked / "keys")
    direct.run(f"rm -r conf/keys; {fill}").check_returncode()
    wait_until(lambda: file_events(running), "a verdict")
    assert SECRET not in running.finish("\n").stdout
    assert (work / "conf/keys/key").read_text() == f"{SECRET}\n"


@pytest.mark.parametrize("hidden", ["~/conf/file", "second/file"])
def test_dev_null_as_a_mask_stays_what_it_is(
    run, direct, work, project, bind_mount, cleanup, hidden
):
    direct.run("mkdir conf; touch conf/file").check_returncode()
    second = bind_mount(work / "conf", project / "second")
    kernel.mount(os.devnull, second / "file", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, second / "file")
    done = run("echo > /dev/null", policy=f"files: {{write: [.], hide: [{hidden}]}}")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("more", ["", ", read_only: [.git]"])
def test_a_hidden_hooks_way_cannot_be_closed_either(run, direct, project, more):
    direct.run(f"mkdir tools; touch tools/x; ln -s ../../tools/x {HOOK}", cwd=project)
    done = run("chmod 0 tools", policy=f"files: {{write: [.], hide: [.git/hooks]{more}}}")
    (project / "tools").chmod(0o755)
    assert (done.returncode, "was closed" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("link", [".env", ".git/hooks/link"])
@pytest.mark.parametrize("folder", ["$HOME/.aws", "/run"])
@pytest.mark.parametrize("is_a_ceiling", [False, True], ids=["policy", "ceiling"])
def test_a_link_does_not_tell_what_is_out_of_sight(
    run, direct, work, run_folder, link, folder, is_a_ceiling
):
    rules = "files: {write: [.], hide: [~/.aws, .env, .git/hooks]}"
    options = {"policy": rules}
    if is_a_ceiling:
        options = {"policy": "", "options": ["--ceiling", direct.write("ceiling.yaml", rules)]}
    direct.run(f"ln -sf {folder}/guess project/{link}").check_returncode()
    ask = f"ls {folder} | grep guess; {NETJAIL} why | grep guess; true"
    missing = run(ask, **options)
    Path(folder.replace("$HOME", str(work)), "guess").touch()
    there = run(ask, **options)
    assert (there.returncode, there.stdout, there.stderr) == (
        125 * is_a_ceiling,
        "",
        missing.stderr,
    )


@pytest.mark.parametrize(
    ("ceiling", "policy", "link"),
    [
        ("{write: [.], hide: [keys]}", "{read_only: [keys/guess/x/]}", "true"),
        ("{write: [out], read_only: [.], hide: [keys]}", "{}", "ln -s keys/guess/x/../../../out l"),
        ("{write: [.], hide: [keys]}", "{}", "ln -s guess/../../out keys/l"),
        ("{write: [.], hide: [keys]}", "{}", "ln -s guess keys/l"),
    ],
)
def test_nothing_tells_what_a_ceiling_hides_in_the_workspace(
    run, direct, project, ceiling, policy, link
):
    direct.run(f"mkdir keys out; {link}", cwd=project).check_returncode()
    options = ["--ceiling", direct.write("ceiling.yaml", f"files: {ceiling}")]

    def told():
        done = run(f"{NETJAIL} why | grep project", policy=f"files: {policy}", options=options)
        return done.returncode, done.stdout, done.stderr

    missing = told()
    direct.run("touch keys/guess", cwd=project).check_returncode()
    assert told() == missing
    assert missing[0] == (125 if ".." in link else 0)


@pytest.mark.parametrize("entry", ["write: [., .npmrc/sub/]", "hide: [.npmrc/]"])
def test_a_policy_makes_nothing_at_a_ceilings_missing_secret_file(run, direct, project, entry):
    ceiling = "files: {write: [.]}\nsecrets: {KEY: {hosts: [a.example.com], also_in: [.npmrc]}}"
    options = ["--ceiling", direct.write("ceiling.yaml", ceiling)]
    done = run("true", policy=f"files: {{{entry}}}", options=options, env={"KEY": SECRET})
    assert (done.returncode, (project / ".npmrc").exists()) == (125 * ("write" in entry), False)


def test_a_linked_git_folder_that_the_jail_cannot_write_is_no_obstacle(run, direct, project):
    direct.run("mv .git ../store; ln -s ../store .git", cwd=project).check_returncode()
    done = run("cat .env", policy="files: {write: [.], hide: [.env]}")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_ceiling_follows_a_hidden_link_that_goes_through_another(run, direct, project):
    layout = f"mkdir keys; echo {SECRET} > token; ln -s .. keys/top; ln -s top/token keys/token"
    direct.run(layout, cwd=project).check_returncode()
    options = ["--ceiling", direct.write("ceiling.yaml", "files: {write: [.], hide: [keys]}")]
    done = run("cat token", policy="", options=options)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(
    ("policy", "layout"),
    [
        ("{hide: [sub/x]}", "mkdir sub; touch sub/x; ln -s ~/.aws/guess sub/.git"),
        ("{hide: [sub/x]}", "mkdir -p sub/.git; touch sub/x; ln -s ~/.aws/guess sub/.git/index"),
        ("{read_only: [~/.aws/listed/../../project/.git]}", "true"),
        ("{}", "ln -s /run/mine/guess bin"),
    ],
)
def test_nor_does_anything_else_that_netjail_looks_up(
    run, direct, work, project, run_folder, policy, layout
):
    direct.run(layout, cwd=project).check_returncode()
    ceiling = direct.write("ceiling.yaml", "files: {write: [.], hide: [~/.aws, ~/.aws/listed]}")
    options = {"options": ["--ceiling", ceiling], "env": {"PATH": f"/usr/bin:/bin:{project}/bin"}}
    (run_folder / "mine").mkdir()

    def told():
        done = run("ls ~/.aws", policy=f"files: {policy}", **options)
        return done.returncode, done.stdout, done.stderr

    missing = told()
    direct.run("touch .aws/guess; mkdir .aws/listed").check_returncode()
    (run_folder / "mine/guess").mkdir()
    assert told() == missing


@pytest.mark.usefixtures("root")
def test_a_policy_gets_no_names_from_a_folder_that_the_user_cannot_list(run, direct, project):
    layout = "mkdir -m 711 roots; touch target; ln -s ../target roots/a-private-name"
    direct.run(layout, cwd=project, as_root=True).check_returncode()
    options = ["--ceiling", direct.write("ceiling.yaml", "files: {write: [.]}"), "--user", "nobody"]
    done = run(f"{NETJAIL} why", policy="files: {hide: [roots]}", options=options, as_root=True)
    assert (done.returncode, "a-private-name" in done.stdout + done.stderr) == (0, False)


@pytest.mark.usefixtures("root")
def test_own_code_is_guarded_beneath_a_folder_that_netjail_makes(run, work):
    (folder := work / "roots").mkdir(0o755)
    options = {"options": ["--user", "nobody"], "env": {"PYTHONPATH": f"{folder}/build/lib"}}
    policy = "files: {write: [., build/out/]}"
    done = run("mkdir build/lib", policy=policy, cwd=folder, as_root=True, **options)
    assert (done.returncode, (folder / "build/lib").exists()) == (125, False), done.stderr


@pytest.mark.parametrize(
    ("layout", "ceiling"),
    [
        ("ln -s /proc/self/cwd/.. build", "{}"),
        ("ln -s hop build; ln -s ../.aws hop", "{write: [.], hide: ['~']}"),
    ],
)
def test_cd_through_a_planted_link_stops_the_run_wherever_it_led(direct, project, layout, ceiling):
    direct.run(layout, cwd=project).check_returncode()
    path = direct.write("ceiling.yaml", f"files: {ceiling}")
    script = f"cd build && {NETJAIL} run --ceiling {path} --write . -- echo ran"
    done = direct.run(["bash", "-c", script], cwd=project)
    assert (done.returncode, "cd -P" in done.stderr) == (125, True), done.stderr


def test_why_gives_no_name_from_a_hidden_folder(run, direct):
    direct.run("touch target; ln -s ../target .aws/a-private-name").check_returncode()
    said = run(f"{NETJAIL} why").stdout
    assert ("/target" in said, "a-private-name" in said) == (True, False)


def test_under_a_ceiling_home_may_be_a_link_of_the_machines(run, direct, work, run_folder):
    (run_folder / "home").symlink_to(work)
    options = ["--ceiling", direct.write("ceiling.yaml", FILES)]
    done = run("cat ~/.aws/*", policy="", options=options, env={"HOME": "/run/home"})
    assert (done.returncode, done.stdout) == (1, ""), done.stderr


def test_a_ceilings_writable_folder_in_run_is_the_hosts(run, direct, work, run_folder):
    (out := run_folder / "app/out").mkdir(parents=True)
    os.chown(out, direct.uid, direct.gid)
    options = ["--ceiling", direct.write("ceiling.yaml", f"files: {{write: [{out}]}}")]
    done = run(f"touch {out}/a", policy="", options=options)
    assert (out / "a").exists(), done.stderr


# A thread that calls execve takes over its leader's id, but keeps its own counts of switches.
SAME_TALLY = r"""
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static char **arguments;  /* program, stage, tries left, source, target */

static void *become(void *unused) { execv(arguments[0], arguments); _exit(3); }

static void next(char *stage) {
    pthread_t thread;
    char tries[16];
    if (atoi(arguments[2]) <= 0) _exit(4);
    sprintf(tries, "%d", atoi(arguments[2]) - 1);
    arguments[1] = stage, arguments[2] = tries;
    pthread_create(&thread, NULL, become, NULL);
    for (;;) pause();
}

static int tuned(void) {
    struct rusage usage;
    while (getrusage(RUSAGE_THREAD, &usage), usage.ru_nvcsw < 10) usleep(1);
    return usage.ru_nvcsw == 10 && usage.ru_nivcsw == 0;
}

int main(int count, char **given) {
    arguments = given;
    int acts = !strcmp(given[1], "act");
    if (!tuned()) next(given[1]);
    if (acts && rename(given[3], given[4])) return 5;
    usleep(1300000);
    if (!acts) next("act");
    return 0;
}
"""


def test_a_jail_cannot_pass_for_asleep_by_an_exec_from_a_thread(run, direct, project):
    direct.write("same.c", SAME_TALLY)
    direct.run([require("cc"), "-pthread", "-o", "same", "same.c"]).check_returncode()
    script = "mkdir -p s; echo planted > s/new; exec ~/same calm 2000 s/new .envrc"
    for _ in range(4):  # a preemption at the wrong moment gives one try away
        (project / ".envrc").unlink(missing_ok=True)
        assert run(script).returncode in (125, 4)  # 4: it has given up, and planted nothing


def test_a_stale_pwd_through_a_link_is_no_obstacle(direct, project):
    direct.run("mkdir -p site/v1; ln -s v1 site/current").check_returncode()
    script = f"cd site/current && env -C {project} {NETJAIL} run --write . -- echo ran"
    assert direct.run(["bash", "-c", script]).stdout == "ran\n"


@pytest.mark.usefixtures("root")
def test_a_policys_write_uncovers_no_target_that_the_ceiling_hides(run, direct, work, cleanup):
    direct.run(
        f"""mkdir -p opt/homes opt/u/.aws; cd opt; ln -s /opt/u homes/u; echo {SECRET} > u/key
        ln -s /opt/u/key u/.aws/credentials; chmod -R a+rX .""",
        as_root=True,
    ).check_returncode()
    kernel.mount(work / "opt", "/opt", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, "/opt")
    options = ["--ceiling", direct.write("ceiling.yaml", "files: {hide: [~/.aws]}")]
    policy, home = "files: {write: [., /opt/homes]}", {"HOME": "/opt/homes/u"}
    done = run("cat /opt/u/key", policy=policy, options=options, env=home)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("step", ["ln -sfn .git project/build", "rm project/build", "cd -P .aws"])
def test_a_link_that_changes_after_the_cd_does_not_open_the_home_folder(direct, project, step):
    direct.run("ln -s .. build", cwd=project).check_returncode()
    script = f"cd build; old=$PWD; {step}; PWD=$old {NETJAIL} run --write . -- echo ran"
    done = direct.run(["bash", "-c", script], cwd=project)
    assert (done.returncode, "cd -P" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("hidden", ["..", "'~'"])
def test_hiding_a_checkouts_top_stops_the_run_if_git_could_commit_that(
    run, direct, project, hidden
):
    direct.run("git init -q; mkdir sub; touch sub/a; git add .", cwd=project).check_returncode()
    done = run("true", f"files: {{hide: [{hidden}], write: [., ../.git]}}", cwd=project / "sub")
    assert (done.returncode, "git tracks" in done.stderr) == (125, True), done.stderr
    assert (
        run("true", f"files: {{hide: [{hidden}], write: [.]}}", cwd=project / "sub").returncode == 0
    )


def test_a_read_only_pipe_keeps_its_mode_in_spite_of_a_hard_link(run, direct, project):
    direct.run("mkfifo -m 600 .git/hooks/p; ln .git/hooks/p other", cwd=project).check_returncode()
    assert run("chmod 666 other").returncode == 1


def test_a_link_on_a_drive_in_run_media_counts_as_planted(run, direct, work, run_folder):
    (drive := run_folder / "media/disk").mkdir(parents=True)
    os.chown(drive, direct.uid, direct.gid)
    direct.run(f"ln -s ~ {drive}/out").check_returncode()
    done = run("true", policy=f"files: {{write: [{drive}/out]}}")
    assert (done.returncode, "is a symbolic link" in done.stderr) == (125, True)


def test_no_output_is_lost_in_a_workspaces_folder_of_sockets(run, direct, project, daemon):
    direct.run("mkdir run", cwd=project).check_returncode()
    daemon(project / "run/db.sock")
    assert "Read-only file system" in run("echo result > run/result").stderr
