"""/proc/self/exe does not hand netjail's Python to the jail. Only a copy of it is ever at risk."""

import stat
import sys
from pathlib import Path

import pytest

from tests.integration.containment.tools import PAUSE, paused
from tests.lab import NETJAIL, PYTHON, REPOSITORY

CHMOD = "import os; os.chmod('/proc/self/exe', 0o777)\n"


@pytest.fixture
def python(direct, work):
    """An installation with an interpreter of the user's own, as uv, pyenv and conda make."""
    (site,) = Path(PYTHON).parents[1].glob("lib/*/site-packages")
    own_site = f"tool/{site.relative_to(site.parents[2])}"
    direct.run(
        f"""set -e; {PYTHON} -m venv --copies --without-pip tool
        cp -a {REPOSITORY}/netjail {own_site}; echo {site} > {own_site}/dependencies.pth
        sed '1c #!{work}/tool/bin/python' {NETJAIL} > tool/bin/netjail; chmod +x tool/bin/netjail"""
    ).check_returncode()
    assert not (work / "tool/bin/python").is_symlink()
    return work / "tool/bin/python"


@pytest.fixture
def netjail(direct, python, project):
    def run(*words, **options):
        return direct.run([python.with_name("netjail"), *words], cwd=project, **options)

    return run


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("files", ["--write=.", "--hide=~/tool/bin/python"])
def test_a_script_does_not_get_it(direct, netjail, python, files, as_root):
    direct.write("project/build", f"#!/proc/self/exe\n{CHMOD}", 0o755)
    done = netjail("run", files, "--", "./build", as_root=as_root)
    assert (done.returncode, mode_of(python)) == (126, 0o755), done.stderr


def test_nor_does_a_link_that_an_earlier_command_left_for_exec(netjail, python):
    jail = netjail("start", "--write", ".").stdout.strip()
    try:
        netjail("exec", jail, "--", "ln", "-s", "/proc/thread-self/exe", "make").check_returncode()
        done = netjail("exec", jail, "--", "./make", "-c", CHMOD)
        assert netjail("exec", jail, "--", "echo", "ran").stdout == "ran\n"
    finally:
        netjail("stop", jail)
    assert (done.returncode, mode_of(python)) == (126, 0o755), done.stderr


def test_no_later_command_starts_in_a_folder_that_init_holds(direct, python, project):
    program = """
import netjail
with netjail.Jail(policy=netjail.Policy(files={"write": ["."]})) as jail:
    jail.run("mkdir sub; ln -s sub way", shell=True)
    for target in ["sub", *(f"/proc/self/fd/{number}" for number in range(3, 24))]:
        jail.run(["ln", "-sfn", target, "way"], check=True)
        try:
            jail.run(["echo", target], cwd="way")
        except (netjail.NetjailError, OSError):
            pass
"""
    done = direct.run([python, "-P", "-c", program], cwd=project)
    assert (done.returncode, done.stdout) == (0, "sub\n"), done.stderr


def test_the_guard_holds_whichever_descriptors_the_command_inherits(direct, python, project):
    """They take the number that the guard's folder has in init, which must make way."""
    direct.write("project/build", f"#!/proc/self/exe\n{CHMOD}", 0o755)
    run = f"{python.with_name('netjail')} run --write . --"
    inherit = 'for n in $(seq 4 80); do eval "exec $n</dev/null"; done'
    script = f"{inherit}; ls /proc/self/fd; echo; {run} ls /proc/self/fd; {run} ./build"
    done = direct.run(["bash", "-c", script], cwd=project)
    outside, inside = done.stdout.split("\n\n")
    assert (done.returncode, mode_of(python), inside.split()) == (126, 0o755, outside.split())


def test_by_its_own_name_it_runs_and_is_read_only(netjail, python):
    done = netjail("run", "--write", ".", "--", python, "-c", CHMOD)
    assert (done.returncode, "Read-only file system" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("line", ["#!/bin/sh", "#! \t/bin/sh \t-e \t", "#!./inner two words", ""])
def test_any_other_script_starts_as_the_kernel_starts_it(direct, netjail, project, line):
    show = "tr '\\0' '|' < /proc/$$/cmdline; cat /proc/$$/comm; ls /proc/$$/fd; echo $ONE; true\n"
    direct.write("project/inner", f"#!/bin/sh\n{show}", 0o755)
    direct.write("project/build", f"{line}\n{show}", 0o755)
    words, options = ["--", "./build", "a b", ""], {"env": {"ONE": "é=1"}}
    done = netjail("run", "--write", ".", *words, **options)
    assert (done.returncode, done.stdout) == (0, netjail("run", *words, **options).stdout)
    assert "./build|a b||" in done.stdout


@pytest.mark.parametrize(
    ("line", "mode", "status"),
    [("#!/bin/sh", 0o644, 126), ("#!/missing", 0o755, 127), ("#!./build", 0o755, 126)],
    ids=["not-executable", "no-interpreter", "loop"],
)
def test_or_fails_as_it_does_there(direct, netjail, line, mode, status):
    direct.write("project/build", f"{line}\n", mode)
    done = netjail("run", "--write", ".", "--", "./build")
    assert (done.returncode, done.stderr) == (status, netjail("run", "--", "./build").stderr)


@pytest.mark.parametrize("name", ["pyvenv.cfg", "lib/python{}{}.zip", "lib/python{}.{}/os.py"])
def test_a_file_that_would_give_it_another_library_is_set_aside(direct, python, work, name):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    name = name.format(*sys.version_info)
    direct.run(f"mkdir -p apps/bin; ln -s {PYTHON} apps/bin/python3").check_returncode()
    if name == "pyvenv.cfg":  # it is started through the link
        start = [work / "apps/bin/python3", python.with_name("netjail")]
        environment = {"PYTHONPATH": f"{site}:{(site / 'dependencies.pth').read_text().strip()}"}
    else:  # its virtual environment was made from the link
        direct.run(f"sed -i 's|^home.*|home = {work}/apps/bin|' tool/pyvenv.cfg").check_returncode()
        start, environment = [python.with_name("netjail")], {}
    plant = f"mkdir -p $(dirname apps/{name}); touch apps/{name}"
    done = direct.run([*start, "run", "--write", "apps", "--", "sh", "-c", plant], env=environment)
    assert (done.returncode, "set aside" in done.stderr) == (125, True), done.stderr


def test_the_folder_that_its_environment_was_made_from_is_read_only(direct, netjail, work):
    direct.run(
        f"""set -e; mkdir -p apps/bin; ln -s {PYTHON} apps/bin/python3
        sed -i 's|^home.*|home = {work}/apps/bin|' tool/pyvenv.cfg"""
    ).check_returncode()
    done = netjail("run", "--write", "~/apps", "--", "mkdir", work / "apps/bin/Modules")
    assert (done.returncode, "Read-only file system" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("name", ["other/__init__.py", "other.py"])
def test_a_change_to_one_package_that_is_linked_from_a_cache_fails_the_run(
    direct, netjail, python, name
):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    direct.run(
        f"""set -e; cp -a $(cat {site}/dependencies.pth)/uvloop {site}; mkdir cache {site}/other
        touch cache/module; ln cache/module {site}/{name}"""
    ).check_returncode()
    done = netjail(
        "run", "--write", "~/cache", "--", "sh", "-c", "echo '# planted' > ~/cache/module"
    )
    assert (done.returncode, "may have changed" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize("name", ["other/__init__.py", "other.py", "other.so"])
def test_one_that_is_a_symbolic_link_into_the_cache_stops_it(direct, netjail, python, work, name):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    direct.run(
        f"""set -e; cp -a $(cat {site}/dependencies.pth)/uvloop {site}; mkdir cache {site}/other
        touch cache/module; ln -s {work}/cache/module {site}/{name}"""
    ).check_returncode()
    done = netjail("run", "--write", "~/cache", "--", "true")
    assert (done.returncode, "--link-mode copy" in done.stderr) == (125, True), done.stderr
    assert netjail("run", "--write", ".", "--", "true").returncode == 0


def test_a_library_above_a_linked_folder_on_the_way_to_it_is_set_aside(direct, python, work):
    """Python climbs from the name that it was given, and not from where that leads."""
    direct.run(
        f"""set -e; mkdir -p apps elsewhere/bin; ln -s {PYTHON} elsewhere/bin/python3
        ln -s ../elsewhere/bin apps/bin
        sed -i 's|^home.*|home = {work}/apps/bin|' tool/pyvenv.cfg"""
    ).check_returncode()
    plant = "mkdir apps/lib; touch apps/lib/python{}{}.zip".format(*sys.version_info)
    start = python.with_name("netjail")
    done = direct.run([start, "run", "--write", "apps", "--", "sh", "-c", plant])
    assert (done.returncode, "set aside" in done.stderr) == (125, True), done.stderr


PLANT = "echo 'import os; os._exit(99)' >> ~/cache/module"


@pytest.fixture
def link(direct, python):
    """Runs a script beside ~/cache/module, with a dependency in the installation's own site."""
    (site,) = python.parents[1].glob("lib/*/site-packages")
    return lambda script: direct.run(
        f"""set -e; site={site}; cp -r $(cat $site/dependencies.pth)/yaml $site
        mkdir cache $site/yaml/deep; touch cache/module; {script}"""
    ).check_returncode()


@pytest.mark.parametrize(
    "script",
    [
        "ln -s ~/cache/module $site/yaml/deep/any.py",
        "ln -s ~/cache $site/yaml/deep/folder",
        "mkdir far; touch far/x; ln -s ../far cache/way; ln -s ~/cache/way/x $site/yaml/deep/x.py",
        "ln -s ~/cache/cleaned/away.pth $site/other.pth",
        "ln -s ~/cache/module $site/.other.pth",
        "ln -s ~/cache libs/click",
        "ln -s ~/cache libs/libany.so",
    ],
    ids=["file", "folder", "way", "dangling", "dot", "pythonpath", "library"],
)
def test_a_symbolic_link_is_found_wherever_netjail_loads_code(netjail, link, work, script):
    link(f"mkdir libs; {script}")
    env = {"LD_LIBRARY_PATH" if ".so" in script else "PYTHONPATH": f"{work}/libs"}
    done = netjail(
        "run", "--write", "~/cache", "--hide", "~/cache/cleaned/x", "--", "true", env=env
    )
    assert (done.returncode, "--link-mode copy" in done.stderr) == (125, True), done.stderr


@pytest.mark.parametrize(
    "script",
    [
        "ln cache/module $site/yaml/deep/any.py",
        "ln cache/module $site/other.pth",
        "mkdir $site/other-1.dist-info; ln cache/module $site/other-1.dist-info/entry_points.txt",
        "mkdir -p more/dns; echo ~/more > $site/more.pth; ln cache/module more/dns/any.py",
        "rm cache/module; ln tool/bin/netjail cache/module",
    ],
    ids=["file", "pth", "metadata", "another-site", "command"],
)
def test_a_hard_linked_file_of_netjails_is_replaced_with_a_copy(netjail, link, work, script):
    link(script)
    done = netjail("run", "--write", "~/cache", "--", "sh", "-c", PLANT)
    assert (done.returncode, (work / "cache/module").stat().st_nlink) == (0, 1), done.stderr
    assert netjail("run", "--", "true").returncode == 0


def test_so_no_later_command_loads_what_an_earlier_one_wrote_to_the_cache(netjail, link):
    link("rm cache/module; ln $site/netjail/__init__.py cache/module")
    jail = netjail("start", "--write", "~/cache").stdout.strip()
    statuses = [netjail("exec", jail, "--", "sh", "-c", x).returncode for x in (PLANT, "true")]
    assert [*statuses, netjail("stop", jail).returncode] == [0, 0, 0]


def test_a_dependency_that_an_import_hook_finds_is_read_only(direct, netjail, python, project):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    direct.run(f"cp -r $(cat {site}/dependencies.pth)/h2 project/").check_returncode()
    hook = f"""import sys, importlib.machinery
class Finder:
    def find_spec(name, *_):
        if name == "h2":
            return importlib.machinery.PathFinder.find_spec(name, ["{project}"])
sys.meta_path.insert(0, Finder)"""
    direct.write(f"{site}/finder.py", hook)
    direct.write(f"{site}/finder.pth", "import finder")
    done = netjail("run", "--write", ".", "--", "sh", "-c", "touch mine && touch h2/planted")
    assert (done.returncode, "h2/planted': Read-only" in done.stderr) == (1, True), done.stderr


def test_a_site_folder_that_is_missing_cannot_be_planted(direct, netjail, python):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    direct.write(f"{site}/more.pth", "import site, sys; site.PREFIXES.append(sys.prefix + '/../x')")
    plant = f"mkdir -p ~/x/{site.relative_to(site.parents[2])}"
    done = netjail("run", "--write", "~/x/", "--", "sh", "-c", plant)
    assert (done.returncode, "set aside" in done.stderr) == (125, True), done.stderr


def test_nothing_is_replaced_through_a_symbolic_link(netjail, link, work):
    link("mkdir far; ln cache/module far/any.py; ln -s ~/far $site/yaml/deep/folder")
    done = netjail("run", "--write", "~/cache", "--", "sh", "-c", PLANT)
    assert (done.returncode, "may have changed" in done.stderr) == (125, True), done.stderr
    assert (work / "far/any.py").stat().st_nlink == 2


@pytest.mark.parametrize("options", [["--write", "~/cache"], []], ids=["write", "no-files"])
def test_the_supervisor_maps_no_library_that_the_cache_has(jail, link, python, work, options):
    link("cp -r $(cat $site/dependencies.pth)/uvloop $site; cp -al $site/uvloop cache/")
    (cached,) = (work / "cache/uvloop").glob("loop.*.so")
    running = paused(jail, PAUSE, options=options, netjail=[python.with_name("netjail")])
    rows = map(str.split, Path(f"/proc/{running.process.pid}/maps").read_text().splitlines())
    (inode,) = {int(row[4]) for row in rows if cached.name in "".join(row)}
    assert (running.finish("\n").returncode, inode == cached.stat().st_ino) == (0, False)


def test_a_library_that_is_found_linked_only_later_stops_one_run(netjail, link):
    link("cp -r $(cat $site/dependencies.pth)/uvloop $site; ln $site/uvloop/loop.*.so cache/")
    first, second = (netjail("run", "--write", "~/cache", "--", "true") for _ in range(2))
    assert (first.returncode, "run it again" in first.stderr, second.returncode) == (125, True, 0)
