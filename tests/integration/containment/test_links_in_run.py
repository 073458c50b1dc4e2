"""`PATH`, `HOME` and `TMPDIR` keep folders of /run in sight. Links must not add to that."""

import subprocess
from pathlib import Path

import pytest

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


def naming(variable, folder):
    return {variable: f"{USUAL_PATH}:{folder}" if variable == "PATH" else str(folder)}


@pytest.mark.parametrize("variable", ["PATH", "HOME", "TMPDIR"])
def test_a_link_from_the_workspace_into_run_stops_the_run(jail, work, service, variable):
    read = f"cat {service}/token"
    assert jail.run(read, env=naming(variable, service)).stdout == SECRET
    (work / "bin").symlink_to(service)
    done = jail.run(read, env=naming(variable, work / "bin"))
    assert (done.returncode, done.stdout) == (125, "")
    assert f"{variable}: {work}/bin is a symbolic link" in done.stderr
    assert f"name {service} in {variable}" in done.stderr


@pytest.mark.parametrize("spelling", ["tools/service", "tools/x/../service", "missing/../direct"])
def test_so_does_a_link_anywhere_on_the_way(jail, work, run_folder, service, spelling):
    (work / "tools").symlink_to(run_folder)
    (work / "direct").symlink_to(service)
    done = jail.run(f"cat {service}/token", env=naming("PATH", f"{work}/{spelling}"))
    assert (done.returncode, done.stdout) == (125, "")


@pytest.mark.parametrize("key", ["policy", "ceiling"])
def test_so_does_one_in_another_writable_folder(jail, direct, work, service, key):
    direct.run(f"mkdir project tools && ln -s {service} tools/bin").check_returncode()
    wide, narrow = "files: {write: [., ~/tools]}", "files: {write: [.]}"
    under_ceiling = {"policy": narrow, "options": ["--ceiling", direct.write("top.yaml", wide)]}
    options = under_ceiling if key == "ceiling" else {"policy": wide}
    variables = naming("PATH", work / "tools/bin")
    done = jail.run(f"cat {service}/token", cwd=work / "project", env=variables, **options)
    assert (done.returncode, done.stdout) == (125, "")
    assert "is a symbolic link" in done.stderr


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
