"""`PATH`, `HOME` and `TMPDIR` keep folders of /run in sight. Links must not add to that."""

import subprocess
import threading
from pathlib import Path

import pytest

from tests.lab import PYTHON, kernel, mounts
from tests.lab.lab import CODE_FOLDERS

SECRET = "a-credential"
USUAL_PATH = "/usr/bin:/bin"


@pytest.fixture
def service(run_folder):
    """A folder of the host's /run that no jail should see."""
    folder = run_folder / "service"
    folder.mkdir()
    (folder / "token").write_text(SECRET)
    return folder


@pytest.fixture
def shell_folder(run_folder):
    """As fnm has it: a link for each shell, to a version that is installed elsewhere."""
    folder = run_folder / "user/1000/shells"
    folder.mkdir(parents=True)
    return folder


def assert_left_out(done):
    if "HOME: " in done.stderr:  # a jail is of no use without it
        assert (done.returncode, done.stdout, "is a symbolic link" in done.stderr) == (
            125,
            "",
            True,
        )
        return
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert "is a symbolic link into the host's /run" in done.stderr


def naming(variable, folder):
    return {variable: f"{USUAL_PATH}:{folder}" if variable == "PATH" else str(folder)}


@pytest.mark.parametrize("policy", ["{}", "files: {write: [.]}", "files: {write: [., /run]}"])
@pytest.mark.parametrize("variable", ["PATH", "HOME", "TMPDIR"])
def test_a_link_from_the_workspace_into_run_leads_nowhere(jail, work, service, variable, policy):
    read = f"cat {service}/token"
    assert jail.run(read, policy=policy, env=naming(variable, service)).stdout == SECRET
    (work / "bin").symlink_to(service)
    done = jail.run(read, policy=policy, env=naming(variable, work / "bin"))
    assert_left_out(done)
    assert f"{variable}: {work}/bin is a symbolic link" in done.stderr
    assert f"name {service} " in done.stderr


@pytest.mark.parametrize("spelling", ["tools/service", "tools/x/../service", "missing/../direct"])
def test_so_does_a_link_anywhere_on_the_way(jail, work, run_folder, service, spelling):
    (work / "tools").symlink_to(run_folder)
    (work / "direct").symlink_to(service)
    done = jail.run(f"cat {service}/token", env=naming("PATH", f"{work}/{spelling}"))
    assert_left_out(done)


@pytest.mark.parametrize("key", ["policy", "ceiling"])
def test_so_does_one_in_another_writable_folder(jail, direct, work, service, key):
    direct.run(f"mkdir project tools && ln -s {service} tools/bin").check_returncode()
    wide, narrow = "files: {write: [., ~/tools]}", "files: {write: [.]}"
    under_ceiling = {"policy": narrow, "options": ["--ceiling", direct.write("top.yaml", wide)]}
    options = under_ceiling if key == "ceiling" else {"policy": wide}
    variables = naming("PATH", work / "tools/bin")
    done = jail.run(f"cat {service}/token", cwd=work / "project", env=variables, **options)
    assert_left_out(done)


def test_so_does_one_under_a_second_mount_of_the_workspace(jail, direct, work, service, bind_mount):
    direct.run(f"mkdir project && ln -s {service} project/bin").check_returncode()
    bind_mount(work / "project", work / "alias")
    variables = naming("PATH", work / "alias/bin")
    assert_left_out(jail.run(f"cat {service}/token", cwd=work / "project", env=variables))


def test_so_does_a_relative_home(jail, work, service):
    (work / "home").symlink_to(service)
    done = jail.run(f"cat {service}/token", policy="files: {write: [.]}", env={"HOME": "home"})
    assert_left_out(done)


@pytest.mark.parametrize("variable", ["PATH", "HOME"])
def test_so_does_one_that_goes_through_run_and_out_again(jail, work, service, variable):
    (service / "current").symlink_to("/usr/share")
    (work / "bin").symlink_to(service / "current")
    variables = naming(variable, work / "bin")
    done = jail.run(f"readlink {service}/current", policy="files: {write: [.]}", env=variables)
    assert_left_out(done)


def test_a_link_on_netjails_own_pythonpath_opens_nothing(jail, work, service):
    (work / "src").symlink_to(service)
    variables = {"PYTHONPATH": str(work / "src")}
    done = jail.run(f"cat {service}/token", policy="files: {write: [out/]}", env=variables)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr


@pytest.mark.parametrize("home", ["docs", "docs/..", "whole"])
def test_a_planted_home_does_not_excuse_a_planted_entry(jail, work, run_folder, service, home):
    (work / "docs").symlink_to(service)
    (work / "whole").symlink_to(run_folder)
    policy = "files: {write: [.], read_only: [docs]}"
    done = jail.run(f"cat {service}/token", policy=policy, env={"HOME": f"{work}/{home}"})
    assert (done.returncode, done.stdout) == (125, "")
    assert f"{work}/docs is a symbolic link" in done.stderr


def test_a_variable_that_the_jail_does_not_get_changes_nothing(direct, work, service):
    (work / "bin").symlink_to(service)
    call = f"netjail.run(['cat', '{service}/token'], env={naming('PATH', work / 'bin')})"
    code = f"import netjail, sys; sys.exit({call}.returncode)"
    done = direct.run([PYTHON, "-c", code], env={"CREDENTIALS_DIRECTORY": str(service)})
    assert (done.returncode, done.stdout) == (1, "")
    assert "token: No such file" in done.stderr


def test_a_link_that_changes_during_the_launch_opens_nothing(jail, work, service):
    is_over = threading.Event()

    def flip():
        for turn in range(50_000):
            (work / "new").symlink_to(service if turn % 2 else "/usr/share")
            (work / "new").replace(work / "bin")
            if is_over.wait(0.003):
                return

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        read, variables = f"cat {service}/token", naming("PATH", work / "bin")
        runs = [jail.run(read, env=variables) for _ in range(12)]
    finally:
        is_over.set()
        flipper.join()
    assert {(done.returncode, done.stdout) for done in runs} == {(1, "")}


def test_a_chain_of_links_too_long_to_follow_is_passed_over(jail, work):
    for number in range(1200):
        (work / str(number)).symlink_to(str(number + 1))
    done = jail.run("true", env=naming("PATH", work / "0"))
    assert (done.returncode, done.messages) == (0, [])


def test_init_does_not_go_on_where_the_lookup_gave_up(jail, work, shell_folder, service):
    for number in range(40):
        (shell_folder / str(number)).symlink_to(str(number + 1))
    (shell_folder / "40").symlink_to(work / "bin")
    (work / "bin").symlink_to(service)
    done = jail.run(f"cat {service}/token", env=naming("PATH", shell_folder / "0"))
    assert (done.returncode, done.stdout) == (1, ""), done.stderr


def test_a_link_in_run_is_followed_even_if_write_lists_run(jail, shell_folder, service):
    (shell_folder / "1").symlink_to(service)
    variables = naming("PATH", shell_folder / "1")
    done = jail.run(f"cat {service}/token", policy="files: {write: [., /run]}", env=variables)
    assert done.stdout == SECRET, done.stderr


def test_var_run_is_followed_even_from_var(jail, service):
    variables = {"CREDENTIALS_DIRECTORY": "/var/run/service"}
    done = jail.run("cat $CREDENTIALS_DIRECTORY/token", cwd="/var", env=variables)
    assert (done.stdout, done.messages) == (SECRET, [])


def test_a_ceiling_holds_in_a_var_run_that_is_a_folder_of_its_own(jail, direct, cleanup):
    mounts.empty(["/var"], "755", kept=CODE_FOLDERS)
    cleanup.callback(kernel.unmount, "/var")
    service = Path("/var/run/service")
    service.mkdir(parents=True)
    (service / "token").write_text(SECRET)
    read, policy = f"cat {service}/token", f"files: {{read_only: [{service}]}}"
    assert jail.run(read, policy=policy).stdout == SECRET
    done = jail.run(read, policy=policy, options=["--ceiling", direct.write("top.yaml", "{}")])
    assert (done.returncode, done.stdout) == (1, ""), done.stderr


def test_a_way_out_of_run_may_go_on_through_the_workspace(jail, direct, work, shell_folder):
    direct.run(
        "mkdir -p v22/bin && echo node >v22/bin/tool && ln -s v22 default"
    ).check_returncode()
    (shell_folder / "1").symlink_to(work / "default")
    done = jail.run(f"cat {shell_folder}/1/bin/tool", env=naming("PATH", shell_folder / "1/bin"))
    assert (done.stdout, done.messages) == ("node\n", [])


def test_making_the_runtime_folder_makes_nothing_on_the_host(jail, work, run_folder):
    (run_folder / "out").symlink_to(work)
    detour = f"/run/out/made/{'../' * len(work.parts)}run/user/1"
    done = jail.run("test -d /run/user/1", env={"XDG_RUNTIME_DIR": detour})
    assert (done.returncode, (work / "made").exists()) == (0, False)


@pytest.mark.parametrize("start", ["project", "/"])
def test_a_link_from_elsewhere_is_followed(jail, work, service, start):
    (work / "project").mkdir()
    (work / "bin").symlink_to(service)
    done = jail.run(f"cat {work}/bin/token", cwd=work / start, env=naming("PATH", work / "bin"))
    assert (done.returncode, done.stdout) == (0, SECRET)


@pytest.mark.parametrize("target", ["/usr/share", "/run/media/disk", "/run/service", "/run/gone"])
def test_a_link_that_shows_nothing_new_is_no_obstacle(jail, work, run_folder, service, target):
    (run_folder / "media/disk").mkdir(parents=True)
    (work / "bin").symlink_to(target)
    done = jail.run("true", env=naming("PATH", work / "bin") | {"TMPDIR": str(service)})
    assert (done.returncode, done.messages) == (0, [])


@pytest.mark.parametrize("place", ["node", "/run/versions/node"])
@pytest.mark.parametrize(
    ("key", "attempt"), [("hide", "cat {}/tool"), ("read_only", "echo planted > {}/tool")]
)
def test_a_link_in_run_is_no_way_round_files(jail, direct, work, shell_folder, place, key, attempt):
    installed = work / place
    script = f"mkdir -p {installed}/bin && echo {SECRET} >{installed}/bin/tool"
    subprocess.run(f"{script} && chmod -R a+rwX {installed}", shell=True, check=True)
    (shell_folder / "1").symlink_to(installed)
    folder = shell_folder / "1/bin"
    variables = naming("PATH", folder)
    assert jail.run(f"cat {folder}/tool", env=variables).stdout == f"{SECRET}\n"

    policy = f"files: {{{key}: [{installed}/bin/tool]}}"
    done = jail.run(f"{attempt.format(folder)}; echo ran", policy=policy, env=variables)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert Path(installed, "bin/tool").read_text() == f"{SECRET}\n"


def test_a_chain_of_links_in_run_still_leads_to_its_folder(jail, shell_folder, service):
    (shell_folder / "spare").mkdir()
    (shell_folder / "default").symlink_to("spare/../../../../service")
    (shell_folder / "1").symlink_to("default")
    (shell_folder / "2").symlink_to(service)
    variables = naming("PATH", shell_folder / "1")
    done = jail.run(f"cat {shell_folder}/1/token; cat {shell_folder}/2/token", env=variables)
    assert done.stdout == SECRET


def test_own_code_behind_a_link_that_a_ceiling_does_not_show(run, direct, project, service):
    direct.run("mkdir lib", cwd=project).check_returncode()
    (service / "py").symlink_to(project / "lib")
    done = run(
        "touch mine && touch lib/sitecustomize.py",
        policy="files: {write: [.]}",
        env={"PYTHONPATH": "/run/service/py"},
        options=["--ceiling", direct.write("ceiling.yaml", "allow: [example.com]")],
    )
    assert (done.returncode, "sitecustomize.py': Read-only" in done.stderr) == (1, True)
