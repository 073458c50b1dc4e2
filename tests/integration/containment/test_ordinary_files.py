"""`files` on the folders that people really have: repositories, dotfiles and CA files."""

import shlex

import pytest

from tests.integration.commands import curl
from tests.integration.containment.test_files import write
from tests.integration.containment.tools import FILES, NESTED, SECRET, successes
from tests.lab import GREETING, NETJAIL, PYTHON, require

GIT = "git -c user.name=me -c user.email=me@example.com"
INSPECTED = "allow: [{host: api.example.com, inspect: true}]\n"


@pytest.mark.parametrize(
    ("set_up", "start"),
    [
        ("git init -q && git add -A", "."),
        ("git init -q && git add -A && git update-index --index-version 4", "."),
        ("git init -q --object-format=sha256 && git add -A", "."),
        ("git init -q && git add -A && git update-index --split-index", "."),
        (
            f"git init -q && git add -A && {GIT} commit -qm first && git worktree add -q tree",
            "tree",
        ),
    ],
    ids=["plain", "version-4", "sha256", "split", "worktree"],
)
@pytest.mark.parametrize("hidden", [".env", "keys"])
def test_a_hidden_file_that_git_tracks_stops_the_run(run, direct, project, set_up, start, hidden):
    require("git")
    direct.run(f"rm -r .git; mkdir keys; cp .env keys; {set_up}", cwd=project).check_returncode()
    policy, commit = f"files: {{hide: [{hidden}]}}", f"{GIT} commit -qam work --allow-empty"
    done = run(commit, policy=policy, cwd=project / start)
    assert (done.returncode, "git tracks" in done.stderr) == (125, True)

    fix = done.stderr.strip().rpartition(": ")[2]
    direct.run(fix, cwd=project / start).check_returncode()
    done = run(commit, policy=policy, cwd=project / start)
    assert done.returncode == 0, done.stderr
    kept = direct.run("git show HEAD:.env HEAD:keys/.env", cwd=project / start)
    assert kept.stdout.split() == [SECRET, SECRET]


def test_one_that_git_ignores_or_cannot_commit_does_not(run, direct, project):
    direct.run("git init -q && touch .env.example && git add .env.example", cwd=project)
    assert run("true").returncode == 0
    direct.run("git add .env", cwd=project)
    assert run("true", policy="files: {read_only: [.git], hide: [.env]}").returncode == 0


def test_git_finds_its_folder_through_a_listing(run, direct, project):
    direct.run("git init -q && mkdir src", cwd=project).check_returncode()
    done = run("git status", policy="files: {write: [.], hide: [../.env]}", cwd=project / "src")
    assert done.returncode == 0, done.stderr


def test_a_git_file_that_holds_junk_is_no_obstacle(run, direct, project):
    direct.run("rm -r .git; printf 'gitdir: a\\0b' > .git", cwd=project).check_returncode()
    assert run("true", policy="files: {hide: [.env]}").returncode == 0


def test_the_target_of_a_link_in_a_hidden_folder_is_hidden(run, direct):
    script = "mkdir dots && mv .aws/credentials dots && ln -s ../dots/credentials .aws"
    direct.run(f"{script} && echo shown > dots/other").check_returncode()
    done = run("cat ~/dots/credentials ~/dots/other")
    assert (done.stdout, done.messages) == ("shown\n", [])


def test_the_target_of_a_read_only_hook_is_read_only(run, direct, project):
    direct.run("touch lint && ln -s ../../lint .git/hooks/pre-commit", cwd=project)
    done = run(write("lint", "other"))
    assert (successes(done), done.messages) == (["open('other', 'a')"], [])


@pytest.mark.parametrize("key", ["hide", "read_only"])
def test_a_history_that_is_a_link_to_nothing_is_no_obstacle(run, direct, key):
    direct.run("ln -s /dev/null .bash_history")
    done = run("echo lost > /dev/null", policy=f"files: {{write: [.], {key}: [~/.bash_history]}}")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_home_that_a_jail_has_swapped_for_a_link_stops_the_next(run, direct, lab, project):
    other = lab.scratch / f"{project.parent.name}-other"
    other.mkdir()
    (other / "file").write_text(SECRET)
    direct.run("mkdir home", cwd=project)
    options = {"policy": "files: {write: [.]}", "env": {"HOME": str(project / "home")}}
    assert run(f"rmdir home && ln -s {other} home", policy=options["policy"]).returncode == 0
    done = run("cat ~/file", **options)
    assert (done.returncode, done.stdout, "HOME: " in done.stderr) == (125, "", True)


def test_a_folder_that_netjail_loads_code_from_cannot_be_listed_under_write(run, project):
    done = run("touch sitecustomize.py", env={"PYTHONPATH": "."})
    assert (done.returncode, "env PYTHONPATH=." in done.stderr) == (125, True)
    done = run("mkdir src && touch src/sitecustomize.py", env={"PYTHONPATH": "src"})
    assert (done.returncode, (project / "src").exists()) == (125, False)


def test_a_zip_file_that_netjail_loads_a_folder_from_is_read_only(run, direct, project):
    direct.run("touch lib.zip", cwd=project).check_returncode()
    done = run("echo planted > lib.zip", env={"PYTHONPATH": f"{project}/lib.zip/lib"})
    assert (done.returncode, "Read-only file system" in done.stderr) == (2, True), done.stderr


def test_a_file_in_place_of_a_missing_folder_above_it_is_set_aside(run, project):
    done = run("echo zip > build", env={"PYTHONPATH": f"{project}/build/lib"})
    assert (done.returncode, (project / "build").exists()) == (125, False), done.stderr


def test_dots_on_pythonpath_are_also_read_as_python_reads_them(run, direct, project):
    layout = "mkdir -p a/b lib; ln -s a/b scripts; touch mod.py; ln -s ../mod.py lib/x.py"
    direct.run(layout, cwd=project).check_returncode()
    done = run("echo planted > mod.py", env={"PYTHONPATH": f"{project}/scripts/../lib"})
    assert (done.returncode, "Read-only file system" in done.stderr) == (2, True), done.stderr
    done = run("mkdir new", env={"PYTHONPATH": f"{project}/scripts/../new"})
    assert (done.returncode, (project / "new").exists()) == (125, False), done.stderr


def test_a_closed_folder_above_one_on_pythonpath_stops_the_run(run, direct, project):
    direct.run("mkdir -p a/lib; chmod 0 a", cwd=project).check_returncode()
    done = run("true", env={"PYTHONPATH": f"{project}/a/lib"})
    (project / "a").chmod(0o755)
    assert (done.returncode, "chmod u+rx" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("token", ["$LIB", "${PLATFORM}", "$ORIGIN"])
def test_a_folder_that_only_the_loader_can_name_stops_the_run(run, project, token):
    done = run("true", env={"LD_LIBRARY_PATH": f"{project}/{token}"})
    assert (done.returncode, f"LD_LIBRARY_PATH holds {token}" in done.stderr) == (125, True)


def test_the_working_folder_may_lie_in_a_closed_one(jail, root, direct, work):
    (work / "closed/open").mkdir(parents=True)
    (work / "closed/open").chmod(0o777)
    (work / "closed").chmod(0o700)
    enter = (
        f"cd closed/open && exec setpriv --reuid={direct.uid} --regid={direct.gid} --clear-groups"
    )
    script = "echo made > new; cat ../../policy /proc/self/cwd/../../../../../etc/resolv.conf"
    done = direct.run(f"{enter} netjail run --log log -- sh -c {shlex.quote(script)}", as_root=True)
    assert (work / "closed/open/new").read_text() == "made\n", done.stderr
    assert "nameserver 127.0.0.1" in done.stdout


def test_a_ca_file_in_tmp_stays_in_sight(run):
    done = run(curl("https://api.example.com/"), policy=f"{FILES}allow: [api.example.com]")
    assert done.stdout == GREETING, done.stderr


def test_https_works_in_a_jail_inside_one_that_inspects(jail):
    inner = [NETJAIL, "run", "--allow", "api.example.com", "--", *curl("https://api.example.com/")]
    done = jail.run(inner, policy=INSPECTED + NESTED, timeout=110)
    assert done.stdout == GREETING, done.stderr


@pytest.mark.parametrize("variable", ["HTTPLIB2_CA_CERTS", "DENO_CERT"])
def test_the_variables_of_httplib2_and_deno_name_the_jails_ca(jail, variable):
    done = jail.run(f'curl -sS --cacert "${variable}" https://api.example.com/', policy=INSPECTED)
    assert done.stdout == GREETING, done.stderr


def test_httplib2_reaches_an_inspected_host(jail):
    get = "import httplib2; print(httplib2.Http().request('https://api.example.com/')[0].status)"
    assert jail.run([PYTHON, "-c", get], policy=INSPECTED).stdout == "200\n"


def test_a_checkouts_settings_do_not_show_a_hidden_certificate(run, direct, lab, project):
    hidden = direct.write(".aws/client.pem", lab.ca.issue("client.example")[0].read_text())
    (project / ".git/config").write_text(f"[http]\nsslCAInfo = {hidden}\n")
    read = f"unset GIT_SSL_CAINFO; cat /run/netjail/*.pem | grep -c {hidden.read_text().split()[3]}"
    variables = {"GIT_SSL_CAINFO": ""}
    assert run(read, policy=INSPECTED, env=variables).stdout != "0\n"
    assert run(read, policy=INSPECTED + FILES, env=variables).stdout == "0\n"
