"""A protected file stays protected under each of its names, wherever the jail starts."""

import os

import pytest

from tests.integration.containment.tools import (
    FILES,
    NESTED,
    PAUSE,
    SECRET,
    connecting,
    file_events,
    paused,
    until_asleep,
)
from tests.integration.test_ceiling import set_acl
from tests.lab import NETJAIL, kernel, wait_until

HOOK = ".git/hooks/pre-commit"
HOOKS_ONLY = "files: {read_only: [.git/hooks]}"
MS_RDONLY, MS_REMOUNT, MS_SHARED = 1, 32, 1 << 20


@pytest.fixture
def sh(direct):
    return lambda script, **options: direct.run(f"set -e; {script}", **options).check_returncode()


@pytest.fixture
def own_folder(direct):
    def make(folder):
        folder.mkdir(parents=True)
        os.chown(folder, direct.uid, direct.gid)
        return folder

    return make


def on_path(folder):
    return {"PATH": f"/usr/bin:/bin:{folder}"}


def assert_unwritable(done):
    assert (done.returncode, "Read-only file system" in done.stderr) == (2, True), done.stderr


# ---- Beneath another user's closed folder, as after `sudo -u` ----


@pytest.fixture
def beneath(sh, own_folder, work, root):
    folder = own_folder(work / "theirs/project")
    sh(f"mkdir -p .git/hooks keys; echo {SECRET} > .env; touch script", cwd=folder)
    folder.parent.chmod(0o700)
    return folder


@pytest.mark.parametrize("write", ["", "write: [.], "], ids=["alone", "with-write"])
def test_beneath_a_closed_folder_the_targets_of_links_are_covered(jail, sh, beneath, write):
    sh(f"ln -s ../../script {HOOK}; ln -s ../.env keys/token", cwd=beneath)
    policy = f"files: {{{write}read_only: [.git/hooks], hide: [keys]}}"
    done = jail.run("touch own; cat .env; echo planted > script", policy=policy, cwd=beneath)
    assert_unwritable(done)
    assert (done.stdout, (beneath / "own").exists()) == ("", True)


def test_and_a_hard_link_to_a_hidden_file_stops_the_run(jail, sh, beneath):
    sh("ln .env other", cwd=beneath)
    done = jail.run("cat other", policy="files: {hide: [.env]}", cwd=beneath)
    assert (done.returncode, "has a hard link" in done.stderr) == (125, True)


@pytest.mark.parametrize("write", ["", "write: [.], "], ids=["alone", "with-write"])
def test_and_a_link_that_the_host_makes_anew_is_pinned_again(jail, sh, beneath, write):
    sh("mkdir one; ln -s one hooks", cwd=beneath)
    policy = f"files: {{{write}read_only: [hooks]}}"
    running = paused(jail, f"{PAUSE}; rm hooks", policy=policy, cwd=beneath)
    until_asleep(running)
    sh("ln -s one new; mv -T new hooks; sleep 1", cwd=beneath)  # no event tells of a pin
    done = running.finish("\n")
    assert (done.returncode, (beneath / "hooks").is_symlink()) == (1, True), done.stderr


# ---- Named through one mount, and writable through another ----


@pytest.fixture
def read_only_view(sh, work, project, bind_mount):
    sh("mkdir tools; touch tools/script", cwd=project)
    second = bind_mount(project / "tools", work / "second")
    kernel.mount("", second, flags=kernel.MS_BIND | MS_REMOUNT | MS_RDONLY)
    return second


def test_a_target_that_is_named_through_a_read_only_mount(run, sh, project, read_only_view):
    sh(f"ln -s {read_only_view}/script {HOOK}", cwd=project)
    assert_unwritable(run("echo planted > tools/script"))


def test_netjails_own_code_that_is_named_so(run, read_only_view):
    environment = {"PYTHONPATH": str(read_only_view)}
    assert_unwritable(run("echo > tools/sitecustomize.py", env=environment))


def test_a_target_that_is_named_through_a_mount_in_run(run, sh, project, run_folder, bind_mount):
    sh(f"mkdir tools; touch tools/script; ln -s {run_folder}/x/script {HOOK}", cwd=project)
    bind_mount(project / "tools", run_folder / "x")
    assert_unwritable(run("echo planted > tools/script", policy=HOOKS_ONLY))


def test_own_code_of_which_a_part_is_mounted_in_the_project(run, sh, work, project, bind_mount):
    sh("mkdir -p lib/package")
    bind_mount(work / "lib/package", project / "package")
    assert_unwritable(run("echo > package/__init__.py", env={"PYTHONPATH": str(work / "lib")}))


@pytest.mark.parametrize("link", ["ln -s out/script", "ln tools/out/script"], ids=["soft", "hard"])
def test_a_link_into_a_part_that_is_listed_under_another_name(run, sh, work, bind_mount, link):
    sh(f"mkdir -p tools/out; touch tools/out/script; {link} tools/hook")
    bind_mount(work / "tools", work / "second")
    policy = "files: {read_only: [~/tools], write: [~/second/out]}"
    assert_unwritable(run("echo planted > ~/second/out/script", policy=policy))


@pytest.mark.parametrize(("shown", "status"), [("settings", 125), ("other", 0)])
def test_a_later_mount_ends_a_jail_with_no_files_if_it_shows_the_policy(
    jail, direct, sh, work, cleanup, bind_mount, shown, status
):
    sh("mkdir -p settings other media/later; touch other/policy.yaml")
    policy = direct.write("settings/policy.yaml", "allow: []")
    shared = bind_mount(work / "media", work / "shared")
    kernel.mount("none", shared, flags=MS_SHARED)
    running = paused(jail, f"{PAUSE}; echo >> shared/later/policy.yaml", policy=policy)
    kernel.mount(work / shown, shared / "later", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, shared / "later")
    if status:
        wait_until(lambda: file_events(running, outcome="ended"), "a verdict")
    assert running.finish("\n").returncode == status


# ---- Kept in sight in /run by a variable ----


def test_a_kept_folder_in_a_links_target(run, sh, own_folder, project, run_folder):
    folder = own_folder(run_folder / "x/tools/bin")
    sh(f"ln -s {folder.parent} .git/hooks/lib", cwd=project)
    assert_unwritable(run(f"echo > {folder}/script", policy=HOOKS_ONLY, env=on_path(folder)))


def test_one_in_run_if_that_is_the_target(run, sh, own_folder, project, run_folder):
    folder = own_folder(run_folder / "x/bin")
    sh(f"ln -s {run_folder} .git/hooks/lib", cwd=project)
    assert_unwritable(run(f"echo > {folder}/script", policy=HOOKS_ONLY, env=on_path(folder)))


def test_one_in_a_second_mount_of_a_read_only_folder(run, sh, work, run_folder, bind_mount):
    sh("mkdir -p tools/bin")
    folder = bind_mount(work / "tools", run_folder / "x/tools") / "bin"
    policy = "files: {read_only: [~/tools]}"
    assert_unwritable(run(f"echo > {folder}/script", policy=policy, env=on_path(folder)))


def test_one_in_a_second_mount_of_a_hidden_target(run, sh, work, run_folder, bind_mount):
    sh(f"mkdir -p dots/bin; echo {SECRET} > dots/bin/key; ln -s ../dots .aws/more")
    folder = bind_mount(work / "dots", run_folder / "x/dots") / "bin"
    done = run(f"cat {folder}/key", env=on_path(folder))
    assert (done.returncode, done.stdout) == (1, "")


def test_a_second_mount_of_a_kept_part_of_a_hidden_target(
    run, sh, own_folder, project, run_folder, bind_mount
):
    folder = own_folder(run_folder / "x/dots/bin")
    sh(f"echo {SECRET} > {folder}/key; ln -s {folder.parent} .aws/more")
    bind_mount(folder, project / "vendor")
    done = run("cat vendor/key", env=on_path(folder))
    assert (done.returncode, done.stdout) == (1, "")


def test_a_second_mount_of_a_file_in_a_target_that_is_kept(
    run, sh, own_folder, project, run_folder, bind_mount
):
    folder = own_folder(run_folder / "secrets")
    sh(f"echo {SECRET} > {folder}/token; ln -s {folder} .aws/more")
    bind_mount(folder / "token", project / "token")
    done = run("cat token")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_second_mount_of_a_part_of_a_read_only_run(
    run, own_folder, project, run_folder, bind_mount
):
    bind_mount(own_folder(run_folder / "x"), project / "vendor")
    assert_unwritable(run("echo > vendor/new", policy=f"files: {{read_only: [{run_folder}]}}"))


# ---- A variable that leads through a planted link earns no exception ----


def test_a_planted_home_does_not_uncover_a_links_target(run, sh, work, project):
    sh(f"mkdir vault; echo {SECRET} > vault/key; ln -s vault home", cwd=project)
    sh("ln -s ../project/vault .aws/more")
    policy = f"files: {{write: [.], hide: [{work}/.aws]}}"
    done = run("cat vault/key", policy=policy, env={"HOME": str(project / "home")})
    assert (done.returncode, done.stdout) == (1, "")


def test_nor_a_planted_tmpdir_a_folder_of_sockets(jail, sh, work, project, daemon):
    daemon(work / "sockets/first")
    sh("ln -s ../sockets tmp", cwd=project)
    script = f"{PAUSE}; {connecting(work / 'sockets/later')}"
    running = paused(jail, script, policy=NESTED, cwd=project, env={"TMPDIR": f"{project}/tmp"})
    later = daemon(work / "sockets/later")
    assert (running.finish("\n").returncode, later.was_called()) == (0, False)


# ---- Under a ceiling ----


def test_a_second_mount_of_what_the_ceiling_does_not_show_is_covered(
    run, sh, direct, own_folder, project, run_folder, bind_mount
):
    folder = own_folder(run_folder / "x/keys")
    sh(f"echo {SECRET} > {folder}/token")
    bind_mount(folder, project / "vendor")
    options = ["--ceiling", direct.write("ceiling.yaml", "allow: []")]
    done = run("cat vendor/token", policy=f"files: {{hide: [{folder}]}}", options=options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "list it in the ceiling too" in done.stderr


def test_a_ceiling_follows_no_link_in_a_folder_that_the_policy_writes(run, sh, direct):
    sh("mkdir -p .config/tool; ln -s ~/.aws/credentials .config/tool/rc")
    ceiling = direct.write("c.yaml", "files: {hide: [~/.aws], read_only: [~/.config/tool/rc]}")
    done = run("true", policy="files: {write: [~/.config/tool]}", options=["--ceiling", ceiling])
    assert (done.returncode, "is a symbolic link" in done.stderr) == (125, True)


# ---- Others ----


def test_a_hard_link_to_a_hidden_pipe_stops_the_run(run, sh, project):
    sh("mkfifo pipe; ln pipe other", cwd=project)
    done = run("true", policy="files: {hide: [pipe]}")
    assert (done.returncode, "has a hard link" in done.stderr) == (125, True)


def test_closing_a_writable_folder_that_a_hooks_way_only_passes_ends_the_run(run, sh, project):
    sh(f"mkdir ~/.cache ~/lib; touch ~/lib/s; ln -s ~/.cache/../lib/s {HOOK}", cwd=project)
    done = run("chmod 0 ~/.cache; sleep 1")
    sh("chmod 755 .cache")
    assert (done.returncode, "was closed" in done.stderr) == (125, True)


def test_so_does_closing_one_for_a_while(run, sh, project):
    sh(f"mkdir -p lib/a/b; touch lib/a/b/s; ln -s ../../lib/a/b/s {HOOK}", cwd=project)
    done = run("chmod 0 lib; sleep 5; chmod 755 lib")
    sh("chmod 755 lib", cwd=project)
    assert (done.returncode, "was closed" in done.stderr) == (125, True)


def test_so_does_closing_one_in_a_folder_of_roots(run, sh, work, root):
    sh(f"mkdir -p app/mine lib; touch lib/s; ln -s ~/app/mine/../../lib/s project/{HOOK}")
    os.chown(work / "app", 0, 0)
    (work / "app").chmod(0o755)
    policy = "files: {write: [., ~/app], read_only: [.git/hooks]}"
    done = run("chmod 0 ~/app/mine; sleep 1", policy=policy)
    assert (done.returncode, "was closed" in done.stderr) == (125, True)


@pytest.mark.parametrize("flags", [0, MS_RDONLY], ids=["writable", "read-only"])
def test_a_hard_link_to_a_hooks_target_in_opt_is_covered(run, sh, work, project, cleanup, flags):
    sh("mkdir -m 755 opt; touch opt/script; chmod 755 opt/script; ln opt/script project/copy")
    kernel.mount(work / "opt", "/opt", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, "/opt")
    if flags:
        kernel.mount("", "/opt", flags=kernel.MS_BIND | MS_REMOUNT | flags)
    sh(f"ln -s /opt/script {HOOK}", cwd=project)
    assert_unwritable(run("echo planted > copy"))


def test_a_checkout_that_holds_the_home_folder_is_not_the_users_dotfiles(jail, sh, project):
    sh("mkdir home sub; touch profile; ln -s ../profile home/net.jsonl", cwd=project)
    options, home = ["--log", project / "home/net.jsonl"], {"HOME": str(project / "home")}
    done = jail.run("true", options=options, env=home, cwd=project / "sub")
    assert (done.returncode, "is a symbolic link" in done.stderr) == (125, True)


def test_a_hard_link_stops_the_run_in_a_mount_that_a_listed_name_lacks(run, sh, work, bind_mount):
    sh("mkdir -p tools/out keys; touch keys/key; chmod 600 keys/key; ln keys/key project/other")
    bind_mount(work / "tools/out", work / "second")
    bind_mount(work / "keys", work / "tools/out/keys")
    done = run("true", policy="files: {hide: [~/tools], read_only: [~/second]}")
    assert (done.returncode, "has a hard link" in done.stderr) == (125, True)


def test_a_later_mount_counts_even_behind_a_closed_folder(
    jail, direct, sh, work, cleanup, bind_mount, root
):
    sh("mkdir -p settings media/closed/later; chmod 0 media/closed")
    os.chown(work / "media/closed", direct.uid, direct.gid - 1)  # so the keeper cannot get in
    shared = bind_mount(work / "media", work / "shared")
    kernel.mount("none", shared, flags=MS_SHARED)
    running = paused(jail, PAUSE, policy=direct.write("settings/policy.yaml", "allow: []"))
    kernel.mount(work / "settings", shared / "closed/later", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, shared / "closed/later")
    wait_until(lambda: file_events(running, outcome="ended"), "a verdict")
    assert running.finish().returncode == 125


def test_a_change_through_a_later_link_to_a_hidden_policy_is_noticed(jail, direct, sh):
    policy = direct.write("policy.yaml", "proxy: http://user:password@spare.example.com:3128\n")
    running = paused(jail, f"{PAUSE}; echo 'mode: audit' >> backup", policy=policy)
    sh("ln policy.yaml backup")
    done = running.finish("\n")
    assert (done.returncode, "may have changed during the run" in done.stderr) == (125, True)


def test_a_second_mount_of_a_part_of_a_hidden_run(
    run, sh, own_folder, project, run_folder, bind_mount
):
    sh(f"echo {SECRET} > {own_folder(run_folder / 'x')}/key")
    bind_mount(run_folder / "x", project / "vendor")
    done = run("cat vendor/key", policy=f"files: {{hide: [{run_folder}]}}")
    assert (done.returncode, done.stdout) == (1, "")


def test_a_target_in_a_private_folder_of_opt_is_hidden_from_a_project_beside_it(
    run, sh, work, cleanup
):
    sh(f"mkdir -m 755 opt; mkdir -m 700 opt/app opt/app/project; echo {SECRET} > opt/app/key")
    sh("chmod 644 opt/app/key; ln -s /opt/app/key .aws/key")
    kernel.mount(work / "opt", "/opt", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, "/opt")
    done = run("cat ../key", policy="files: {hide: [~/.aws]}", cwd="/opt/app/project")
    assert (done.returncode, done.stdout) == (0, "")


def test_a_folder_that_cannot_be_listed_gets_a_warning(run, project, root):
    os.chown(project / ".git/hooks", 0, 0)
    (project / ".git/hooks").chmod(0o711)
    assert "hooks cannot be searched for links" in run("true").stderr


def test_a_name_that_the_host_frees_in_a_sticky_folder_is_not_the_jails(jail, work, root):
    (work / "shared").mkdir()
    (work / "shared").chmod(0o1777)
    (settings := work / "shared/settings").touch(0o644)
    policy = "files: {write: [shared], read_only: [shared/settings]}"
    running = paused(jail, f"{PAUSE}; echo planted > {settings}; sleep 1", policy=policy)
    settings.unlink()
    assert running.finish("\n").returncode == 125


@pytest.mark.parametrize("key", ["hide", "read_only"])
def test_a_link_that_is_pointed_to_what_a_second_mount_shows_ends_the_jail(
    jail, sh, work, project, bind_mount, key
):
    sh("mkdir -p store .config; touch store/v1 store/v2; ln -s ../store/v1 .config/token")
    bind_mount(work / "store", project / "vendor")
    policy = f"files: {{write: [.], {key}: [~/.config/token]}}"
    running = paused(jail, PAUSE, policy=policy, cwd=project)
    sh("ln -s ../store/v2 .config/new; mv -T .config/new .config/token")
    wait_until(lambda: file_events(running, outcome="ended"), "a verdict")
    assert "has no cover in the mount at" in running.finish().stderr


def test_a_mount_of_a_hidden_file_whose_first_name_is_gone_stops_the_run(
    run, sh, work, project, cleanup
):
    sh("touch first project/shown; ln first .aws/key")
    kernel.mount(work / "first", project / "shown", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, project / "shown")
    (work / "first").unlink()
    done = run("true")
    assert (done.returncode, "unmount it" in done.stderr) == (125, True)


@pytest.mark.parametrize(
    "policy",
    ["hide: [~/.config/current, ~/v2/token]", "read_only: [~/.config/current]"],
    ids=["listing", "mounted-part"],
)
def test_so_does_a_link_that_is_pointed_to_such_a_folder(
    jail, sh, work, project, bind_mount, policy
):
    sh("mkdir -p v1 v2/part .config; touch v2/token; ln -s ../v1 .config/current")
    if "read_only" in policy:
        bind_mount(work / "v2/part", project / "vendor")
    running = paused(jail, PAUSE, policy=f"files: {{write: [.], {policy}}}", cwd=project)
    sh("ln -s ../v2 .config/new; mv -T .config/new .config/current")
    wait_until(lambda: file_events(running, outcome="ended"), "a verdict")
    assert "has no cover in the mount at" in running.finish().stderr


def test_a_log_whose_descriptor_has_lost_its_name_stops_the_run(direct):
    script = f"exec 3>first; ln first second; rm first; {NETJAIL} run --log-fd 3 -- true"
    done = direct.run(script)
    assert (done.returncode, "has got another name" in done.stderr) == (125, True)


def test_a_hooks_target_is_read_only_even_if_it_is_not_yet_the_users(
    jail, direct, sh, project, root
):
    (project / "roots").mkdir(0o755)
    (project / "roots/script").touch(0o644)
    sh(f"ln -s ../../roots/script {HOOK}", cwd=project)
    policy = "files: {write: [roots], read_only: [.git/hooks]}"
    running = paused(jail, f"{PAUSE}; echo planted > roots/script", policy=policy, cwd=project)
    os.chown(project / "roots/script", direct.uid, direct.gid)
    assert_unwritable(running.finish("\n"))


# ---- A file that is mounted in, and then replaced outside ----


@pytest.mark.parametrize("key", ["hide", "read_only"])
def test_a_mount_of_a_replaced_file_stops_the_run(run, sh, work, project, bind_mount, key):
    sh("touch source")
    bind_mount(work / "source", project / "token")
    sh("sed -i s/x/y/ source")
    done = run("echo ran", policy=f"files: {{{key}: [token]}}")
    assert (done.returncode, done.stdout) == (125, "")
    assert f"{project}/token: it is a mount of a file that has been replaced" in done.stderr


def test_or_ends_the_jail(jail, sh, work, project, bind_mount):
    sh("touch source")
    bind_mount(work / "source", project / "token")
    running = paused(jail, PAUSE, policy="files: {hide: [token]}", cwd=project)
    sh("sed -i s/x/y/ source")
    done = running.finish("\n")
    assert (done.returncode, "mount it anew" in done.stderr) == (125, True)


def test_a_second_mount_of_such_a_file_stops_the_run(run, sh, work, project, bind_mount):
    sh("touch source")
    bind_mount(work / "source", work / ".aws/token")
    bind_mount(work / "source", project / "second")
    sh("sed -i s/x/y/ source")
    done = run("true")
    assert (done.returncode, "unmount it" in done.stderr) == (125, True)


# ---- What cannot be looked at ----


@pytest.mark.parametrize("listed", [".git/hooks", "~/bin/lint"], ids=["target", "entry"])
def test_a_closed_second_mount_of_a_folder_on_the_way_stops_the_run(
    run, sh, work, project, bind_mount, listed
):
    sh(f"mkdir bin project/vendor; ln -s /usr/bin/true bin/lint; ln -s ~/bin/lint project/{HOOK}")
    bind_mount(work / "bin", project / "vendor/bin")
    (project / "vendor").chmod(0)
    policy = f"files: {{write: [.], read_only: [{listed}]}}"
    done = run("chmod 755 vendor; rm vendor/bin/lint", policy=policy)
    (project / "vendor").chmod(0o755)
    assert (done.returncode, "cannot be looked at" in done.stderr) == (125, True), done.stderr


def test_a_log_on_a_descriptor_in_a_closed_folder_stops_the_run(direct):
    done = direct.run(
        f"mkdir logs; exec 3>logs/net; chmod 0 logs; {NETJAIL} run --log-fd 3 -- true"
    )
    direct.run("chmod 755 logs")
    assert (done.returncode, "which is closed" in done.stderr) == (125, True)


def test_a_path_beneath_a_file_is_watched_in_a_second_mount(jail, sh, work, project, bind_mount):
    sh("mkdir conf; touch conf/keys")
    bind_mount(work / "conf", project / "second")
    policy = "files: {write: [.], hide: [~/conf/keys/token]}"
    running = paused(jail, f"{PAUSE}; cat second/keys/token", policy=policy, cwd=project)
    sh(f"rm conf/keys; mkdir conf/keys; echo {SECRET} > conf/keys/token")
    wait_until(lambda: file_events(running, path=f"{project}/second/keys/token"), "a verdict")
    assert SECRET not in running.finish("\n").stdout


# ---- A link that leads elsewhere from a second mount ----


def test_a_relative_link_is_followed_from_each_mount(run, sh, work, project, bind_mount):
    sh("mv project/.git/hooks .; touch project/script; ln -sf ../../script hooks/pre-commit")
    bind_mount(work / "hooks", project / ".git/hooks")
    assert_unwritable(run(f"echo planted > {HOOK}", policy="files: {read_only: [~/hooks]}"))


def test_a_way_cannot_be_redirected_through_a_second_mount(run, sh, work, project, bind_mount):
    sh(f"mkdir -p lib other/sub; touch other/tool; ln -s ~/lib/missing/../tool project/{HOOK}")
    bind_mount(work / "lib", project / "lib")
    assert run("ln -s ~/other/sub lib/missing; sleep 1").returncode == 125


@pytest.mark.parametrize(
    ("links", "listed"),
    [
        ("ln -s ../.. up; ln -s up/script pre-commit", "hooks"),
        ("ln -s ../../script pre-commit", "hooks/pre-commit"),
    ],
    ids=["by-another-link", "listed-itself"],
)
def test_so_is_one_that_does_not_show_it(run, sh, work, project, bind_mount, links, listed):
    sh(f"rm -r project/.git/hooks; touch project/script; mkdir -p a/b/hooks; cd a/b/hooks; {links}")
    bind_mount(work / "a/b/hooks", project / ".git/hooks")
    policy = f"files: {{read_only: [~/a/b/{listed}]}}"
    assert_unwritable(run(f"echo planted > {HOOK}", policy=policy))


def test_nor_can_a_way_in_a_folder_with_a_listing_be_redirected(run, sh, work, project, bind_mount):
    sh("mkdir -p lib other/sub; touch other/tool lib/key")
    sh(f"ln -s ~/lib/missing/../tool {HOOK}", cwd=project)
    bind_mount(work / "lib", project / "lib")
    policy = "files: {write: [.], read_only: [.git/hooks], hide: [~/lib/key]}"
    assert run("ln -s ~/other/sub lib/missing; sleep 1", policy=policy).returncode == 125


def test_a_ceiling_that_hides_a_checkouts_top_does_not_make_its_links_trusted(run, sh, direct):
    sh("mkdir -p .config/repo/.git .config/repo/sub victim; ln -s ~/victim .config/repo/sub/out")
    ceiling = direct.write(
        "c.yaml", "files: {hide: [~/.config/repo], read_only: [~/.config/repo/sub]}"
    )
    policy = "files: {write: [~/.config/repo/sub/out]}"
    done = run("true", policy=policy, options=["--ceiling", ceiling])
    assert (done.returncode, "is a symbolic link" in done.stderr) == (125, True)


def test_the_jail_cannot_write_a_log_that_is_a_named_pipe(run, sh, project, cleanup):
    sh("mkfifo pipe", cwd=project)
    cleanup.callback(os.close, os.open(project / "pipe", os.O_RDONLY | os.O_NONBLOCK))
    assert_unwritable(run("echo forged > pipe", options=["--log", "pipe"]))


def test_what_is_mounted_in_a_second_mount_is_covered_too(run, sh, work, project, bind_mount):
    sh("mkdir tools project/lib")
    second = bind_mount(work / "tools", work / "second")
    bind_mount(project / "lib", second / "lib")
    assert_unwritable(run("echo > lib/new", policy="files: {read_only: [~/tools]}"))


@pytest.mark.parametrize("listed", ["", "write: [., ~/b], "], ids=["working-folder", "listed"])
def test_a_second_mount_is_searched_where_the_jail_starts_in_it(jail, sh, work, bind_mount, listed):
    sh("mkdir -p a/tools b; touch b/script; ln -s ../script a/tools/hook")
    second = bind_mount(work / "a/tools", work / "b/tools")
    policy = f"files: {{{listed}read_only: [~/a/tools]}}"
    assert_unwritable(jail.run("echo planted > hook", policy=policy, cwd=second))


@pytest.fixture
def beneath_a_mount(sh, work, bind_mount, cleanup):
    """Only ~/second shows what lies beneath the mount at ~/tools/sub."""

    def make(script):
        sh(f"mkdir -p tools/sub other; touch project/script; {script}")
        bind_mount(work / "tools", work / "second")
        kernel.mount(work / "other", work / "tools/sub", flags=kernel.MS_BIND)
        cleanup.callback(kernel.unmount, work / "tools/sub")

    return make


def test_a_link_that_only_a_second_mount_shows_is_followed(run, beneath_a_mount):
    beneath_a_mount("ln -s ~/project/script tools/sub/hook; touch other/hook")
    assert_unwritable(run("echo planted > script", policy="files: {read_only: [~/tools]}"))


def test_so_is_a_hard_link(run, beneath_a_mount):
    beneath_a_mount("ln project/script tools/sub/hook")
    assert_unwritable(run("echo planted > script", policy="files: {read_only: [~/tools]}"))


def test_a_name_in_a_mount_that_is_out_of_sight_does_not_count_as_covered(
    run, sh, work, project, run_folder, bind_mount, cleanup
):
    sh("mkdir -p tools/lib project/lib; touch tools/hook; ln tools/hook project/lib/other")
    second = bind_mount(work / "tools", run_folder / "second")
    kernel.mount(project / "lib", second / "lib", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, second / "lib")
    policy = "files: {write: [.], read_only: [~/tools]}"
    assert_unwritable(run("echo planted > lib/other", policy=policy))


def test_two_names_in_a_hidden_folder_stop_no_run_if_a_mount_shows_one(run, sh, work, bind_mount):
    sh("mkdir -p keys/part; touch keys/a; chmod 600 keys/a; ln keys/a keys/part/b")
    bind_mount(work / "keys/part", work / "second")
    assert run("true", policy="files: {hide: [~/keys]}").returncode == 0


def test_the_rest_of_a_path_is_followed_from_each_name_of_a_link(
    run, sh, work, project, bind_mount
):
    sh("mkdir -p a/conf a/real project/real; touch a/script project/real/hook")
    sh("ln -s ../real a/conf/link; ln -s ../script a/real/hook")
    bind_mount(work / "a/conf", project / "conf")
    policy = "files: {read_only: [~/a/conf/link/hook]}"
    assert_unwritable(run("echo planted > conf/link/hook", policy=policy))


def test_the_jail_cannot_replace_a_policy_that_is_a_named_pipe(direct):
    done = direct.run(
        "mkfifo pipe; echo 'allow: []' > pipe & "
        f"{NETJAIL} run --policy pipe -- sh -c 'rm pipe; echo > pipe'; test -p pipe"
    )
    assert (done.returncode, "Read-only file system" in done.stderr) == (0, True), done.stderr


def test_a_log_that_is_a_pipe_with_a_hard_link_stops_the_run(run, sh, project, cleanup):
    sh("mkfifo pipe; ln pipe other", cwd=project)
    cleanup.callback(os.close, os.open(project / "pipe", os.O_RDONLY | os.O_NONBLOCK))
    done = run("true", options=["--log", "pipe"])
    assert (done.returncode, "has a hard link" in done.stderr) == (125, True)


def test_links_that_lead_to_each_other_through_two_mounts_stop_the_run(run, sh, work, bind_mount):
    sh("mkdir -p a/x a/next b; ln -s ../next a/x/turn; ln -s ../a/x/turn/../p/q b/next")
    bind_mount(work / "a/x", work / "b/x")
    done = run("true", policy="files: {read_only: [~/a/x/turn]}")
    assert (done.returncode, "links lead out of it" in done.stderr) == (125, True), done.stderr


# ---- One mount on top of another ----


@pytest.mark.parametrize("covered", ["project", "project/sub"])
def test_a_mount_over_the_working_folder_stops_the_run(direct, sh, work, project, cleanup, covered):
    sh("mkdir other project/sub")
    shell = direct.popen(["sh", "-c", f"{PAUSE}; {NETJAIL} run -- true"], cwd=project / "sub")
    shell.stdout.readline()
    kernel.mount(work / "other", work / covered, flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, work / covered)
    errors = shell.communicate("\n", timeout=60)[1]
    assert (shell.returncode, "enter it again" in errors) == (125, True)


@pytest.mark.parametrize(("unmounted", "status"), [("second", 125), ("unrelated", 0)])
def test_an_unmount_ends_a_jail_with_no_files_if_it_bares_the_policy(
    jail, direct, sh, work, bind_mount, unmounted, status
):
    sh("mkdir -p settings other media/second media/unrelated")
    policy = direct.write("settings/policy.yaml", "allow: []")
    shared = bind_mount(work / "media", work / "shared")
    kernel.mount("none", shared, flags=MS_SHARED)
    kernel.mount(work / "settings", shared / "second", flags=kernel.MS_BIND)
    kernel.mount("none", shared / "second", flags=MS_SHARED)
    for name in "second", "unrelated":
        kernel.mount(work / "other", shared / name, flags=kernel.MS_BIND)
    running = paused(jail, f"{PAUSE}; echo >> shared/second/policy.yaml", policy=policy)
    kernel.unmount(shared / unmounted)
    assert running.finish("\n").returncode == status


def test_a_kept_path_is_hidden_where_dev_shm_is_a_part_of_a_hidden_folder(run, sh, work, cleanup):
    sh(f"mkdir -p data/tmp/home; echo {SECRET} > data/tmp/home/key")
    kernel.mount(work / "data/tmp", "/dev/shm", flags=kernel.MS_BIND)
    cleanup.callback(kernel.unmount, "/dev/shm")
    policy = f"files: {{write: [.], hide: [{work}/data]}}"
    done = run("cat ~/key; touch /dev/shm/own", policy=policy, env={"HOME": "/dev/shm/home"})
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("holds", ["project", "other"])
def test_a_jail_is_ended_if_the_host_moves_a_second_mount_of_a_protected_path(
    jail, sh, work, project, cleanup, holds
):
    sh("mkdir -p a/second other")
    kernel.mount(work / holds, work / "a/second", flags=kernel.MS_BIND)
    cleanup.callback(lambda: kernel.unmount(next(work.glob("[ab]/second"))))
    running = paused(jail, PAUSE, policy="files: {hide: [.env]}", cwd=project)
    sh("mv a b")
    done = running.finish("\n")
    is_ended = holds == "project"
    assert (done.returncode, "b/second" in done.stderr) == (125 * is_ended, is_ended), done.stderr


@pytest.mark.parametrize("key", ["hide", "read_only"])
def test_a_kept_working_folder_in_a_second_mount_of_a_target_is_closed_with_it(
    jail, sh, work, run_folder, bind_mount, key
):
    sh(f"mkdir -p keys dots/part/sub; ln -s ../dots keys/more; echo {SECRET} > dots/key")
    sh("chmod 600 dots/key; ln dots/key dots/part/sub/other")
    start = bind_mount(work / "dots/part", run_folder / "x") / "sub"
    script = "cat other" if key == "hide" else "echo planted > other"
    done = jail.run(script, policy=f"files: {{{key}: [~/keys]}}", cwd=start)
    assert (done.returncode, done.stdout) == (125 if key == "hide" else 2, ""), done.stderr


def test_an_acl_that_is_set_through_an_uncovered_hard_link_counts_as_a_change(
    jail, sh, work, project
):
    sh(f"touch {HOOK}; chmod 755 {HOOK}; ln {HOOK} ../other", cwd=project)
    running = paused(jail, PAUSE, policy=HOOKS_ONLY, cwd=project)
    set_acl(work / "other", 5, 5)
    done = running.finish("\n")
    assert (done.returncode, "may have changed" in done.stderr) == (125, True)


def test_the_owner_of_a_hard_linked_link_is_guarded(root, run, sh, direct, project):
    sh("ln -s /bin/true .git/hooks/pre-commit; ln -P .git/hooks/pre-commit other", cwd=project)
    done = run("chown -h 1 other", FILES, as_root=True)
    owner = (project / ".git/hooks/pre-commit").lstat().st_uid
    assert owner == direct.uid or done.returncode == 125
