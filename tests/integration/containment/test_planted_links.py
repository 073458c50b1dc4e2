"""A link at each component of every path that netjail accepts. Nothing is used through it.

The link lies in the project, and leads to the host's /run, which no jail sees by itself. inotify
tells whether anything there was opened, by netjail or by its command.
"""

import inspect
import json
import os
import re
import shlex
import struct
from contextlib import suppress
from pathlib import Path

import click
import pytest

import netjail
from netjail.cli.group import netjail as command_line
from netjail.config.fields import Files, Secret
from netjail.linux import calls
from netjail.relay.ca_settings import CA_VARIABLES
from tests.integration.containment.tools import connecting
from tests.lab import NETJAIL, PYTHON, REPOSITORY

FAR = Path("/run/far")
PARTS = ("a", "b", "leaf")
LEAF = FAR.joinpath(*PARTS)
TEXT = "allow: [api.example.com]\n"  # a policy, and a secret too
IN_A_FOLDER = ["file", "java", "1.0", "pip.conf", "pip/pip.conf", "config.toml"]
IN_A_FOLDER += ["lib/security/cacerts", "etc/npmrc"]
INSPECTED = {"allow": [{"host": "api.example.com", "inspect": True}]}
PIP, NPM = {"presets": ["pip"]}, {"presets": ["npm"]}
PROBE = f"cat {LEAF} {LEAF}/file; echo >> {LEAF}/file; {LEAF}/java; {connecting(LEAF)}"


def running(*options, policy=None, variables=None):
    words = [NETJAIL, "run", *options, "--", "sh", "-c", PROBE]
    return words, policy, variables


def flag(name):
    return lambda path: running(name, path)


def key(policy):
    return lambda path: running(policy=json.loads(json.dumps(policy).replace("PATH", path)))


def variable(name, policy=None, form="{}"):
    return lambda path: running(policy=policy, variables={name: form.format(path)})


def secret(**keys):
    use = key({"secrets": {"KEY": {"hosts": ["api.example.com"], **keys}}})
    return lambda path: (*use(path)[:2], {"KEY": TEXT.strip()})


def command(*words):
    return lambda path: ([NETJAIL, *(x.replace("PATH", path) for x in words)], None, None)


def argument(name):
    call = "import netjail, sys; netjail.run(['true'], **{sys.argv[1]: sys.argv[2]})"
    return lambda path: ([PYTHON, "-P", "-c", call, name, path], None, None)


def as_cwd(path):
    call = "import netjail, sys; netjail.run(sys.argv[2], cwd=sys.argv[1], shell=True)"
    return [PYTHON, "-P", "-c", call, path, PROBE], None, None


def after_cd(path):
    return ["sh", "-c", 'cd "$0" && exec "$@"', path, *running()[0]], None, None


# Each path that netjail accepts, with what it must lead to and a command line that uses it.
FILE, FOLDER, SOCKET, NOTHING = "file", "folder", "socket", "nothing"
PATHS = {
    "--policy": (FILE, flag("--policy")),
    "--policy to check": (FILE, command("check", "--policy", "PATH")),
    "--ceiling": (FILE, flag("--ceiling")),
    "--log": (FILE, flag("--log")),
    "--log that is new": (NOTHING, flag("--log")),
    "--output": (FILE, command("learn", "--output", "PATH", "--", "true")),
    "--output that is new": (NOTHING, command("learn", "--output", "PATH", "--", "true")),
    "--write": (FOLDER, flag("--write")),
    "--read-only": (FOLDER, flag("--read-only")),
    "--hide": (FILE, flag("--hide")),
    "--draft": (FOLDER, flag("--draft")),
    "files.draft": (FOLDER, key({"files": {"draft": ["PATH"]}})),
    "files.copy_in": (FILE, key({"files": {"home": "temporary", "copy_in": ["PATH"]}})),
    "files.hide with a wildcard": (FOLDER, key({"files": {"hide": ["PATH/f*"]}})),
    "XDG_STATE_HOME": (FOLDER, variable("XDG_STATE_HOME", {"files": {"home": "kept"}})),
    "logs": (FILE, command("report", "PATH")),
    "extends": (FILE, key({"extends": ["PATH"]})),
    "files.write": (FOLDER, key({"files": {"write": ["PATH"]}})),
    "files.write that is made": (NOTHING, key({"files": {"write": ["PATH/"]}})),
    "files.read_only": (FILE, key({"files": {"read_only": ["PATH"]}})),
    "files.hide": (NOTHING, key({"files": {"hide": ["PATH/"]}})),
    "secrets.from_file": (FILE, secret(from_file="PATH")),
    "secrets.also_in": (FILE, secret(also_in=["PATH"])),
    "unix_sockets": (SOCKET, key({"unix_sockets": ["PATH"]})),
    **{f"{name}=": (FILE, argument(name)) for name in ("policy", "ceiling", "log")},
    "cwd=": (FOLDER, as_cwd),
    "PWD": (FOLDER, after_cd),
    "PATH": (FOLDER, variable("PATH", INSPECTED, "/usr/bin:/bin:{}")),
    **{x: (FOLDER, variable(x)) for x in ("HOME", "TMPDIR", "CREDENTIALS_DIRECTORY")},
    **{x: (FOLDER, variable(x)) for x in ("XDG_RUNTIME_DIR", "SSL_CERT_DIR")},
    **{x: (FOLDER, variable(x, INSPECTED)) for x in ("XDG_CONFIG_HOME", "VIRTUAL_ENV")},
    **{x: (FOLDER, variable(x, INSPECTED)) for x in ("CARGO_HOME", "JAVA_HOME")},
    **{x: (FILE, variable(x, INSPECTED)) for x in ("PIP_CONFIG_FILE", "AWS_CONFIG_FILE")},
    "XDG_CONFIG_DIRS": (FOLDER, variable("XDG_CONFIG_DIRS", PIP)),
    "XDG_CONFIG_HOME for a preset": (FOLDER, variable("XDG_CONFIG_HOME", PIP)),
    "PIP_CONFIG_FILE for a preset": (FILE, variable("PIP_CONFIG_FILE", PIP)),
    "UV_CONFIG_FILE": (FILE, variable("UV_CONFIG_FILE", PIP)),
    **{
        f"NPM_CONFIG_{x}CONFIG": (FILE, variable(f"NPM_CONFIG_{x}CONFIG", NPM))
        for x in ("USER", "GLOBAL")
    },
    "NPM_CONFIG_PREFIX": (FOLDER, variable("NPM_CONFIG_PREFIX", NPM)),
    "GIT_CONFIG_GLOBAL": (FILE, variable("GIT_CONFIG_GLOBAL", INSPECTED)),
    **{x: (FILE, variable(x, INSPECTED)) for x in CA_VARIABLES if x != "SSL_CERT_DIR"},
}
# Named directly, these use nothing either, so they have no twin.
ONLY_CLOSING = {"--hide", "files.hide", "XDG_RUNTIME_DIR", "JAVA_HOME"}
ONLY_CLOSING |= {"files.copy_in", "files.hide with a wildcard"}  # it copies only from the home

NOT_PATHS = """
    --allow --by --fake-ip-range --format --grace --label --log-fd --method --mode --name --preset
    --publish --timeout --user command jail rules targets ports names name port
    version mode presets publish nested_sandboxes proxy trust_proxy fake_ip_ranges
    secrets.require secrets.placeholder secrets.hosts allow deny ignore limits
    GIT_DISCOVERY_ACROSS_FILESYSTEM KUBERNETES_SERVICE_HOST LOCALDOMAIN LOGNAME NO_COLOR USER
    --branch agent arguments status env inspect files.home secrets.optional secrets.allow_if_unset
    CODEX_API_KEY GIT_NO_LAZY_FETCH GIT_CONFIG_COUNT GIT_CONFIG_KEY GIT_CONFIG_VALUE
    GIT_TRACE2 GIT_TRACE2_EVENT GIT_TRACE2_PERF
    GIT_NO_REPLACE_OBJECTS GIT_OPTIONAL_LOCKS TERM_PROGRAM TERM_PROGRAM_VERSION
    NPM_CONFIG_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST
    UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL
"""
# These only say which sockets to close, or are read by Python and the loader before netjail runs.
NOT_FOLLOWED = """
    SSH_AUTH_SOCK TMUX DOCKER_HOST CONTAINER_HOST DBUS_SESSION_BUS_ADDRESS
    PYTHONPATH LD_LIBRARY_PATH PYTHONPYCACHEPREFIX
"""
# These are compared with a draft's names, only passed on, or set by netjail itself.
NOT_FOLLOWED += "--include --exclude LOCALE_ARCHIVE TERMINFO_DIRS GIT_DIR GIT_WORK_TREE"


def accepted_names():
    context = click.Context(command_line)
    for name in command_line.list_commands(context):
        for each in command_line.get_command(context, name).params:
            if not getattr(each, "is_flag", False):
                yield each.opts[0]
    sections = {"files": Files, "secrets": Secret}
    for name in netjail.Policy.model_fields:
        inner = sections[name].model_fields if name in sections else ()
        yield from [f"{name}.{each}" for each in inner] or [name]
    for call in netjail.Popen, netjail.Jail:
        for name, each in inspect.signature(call).parameters.items():
            if re.search("PathLike|PolicySource", str(each.annotation)):
                yield from [f"{name}="] if name not in ("args", "executable") else []
    for source in (REPOSITORY / "netjail").rglob("*.py"):
        if re.search(r"environ|_VARIABLES", text := source.read_text()):
            yield from re.findall(
                r'(?:"|\$)([A-Z]+(?:_[A-Z0-9]+)+|HOME|PATH|PWD|[A-Z]+(?:DIR|PATH|PREFIX))\b', text
            )


def test_every_path_that_netjail_accepts_is_known_here():
    unknown = set(accepted_names()) - {*PATHS, *NOT_PATHS.split(), *NOT_FOLLOWED.split()}
    assert not unknown, "add each to PATHS, or to NOT_PATHS if it is none"


class Far:
    """What the links lead to."""

    def __init__(self, kind, direct, daemon):
        LEAF.parent.mkdir(parents=True)
        self._daemon = daemon(LEAF) if kind == SOCKET else None
        files = {FILE: [LEAF], FOLDER: [LEAF / name for name in IN_A_FOLDER]}.get(kind, [])
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(TEXT)
            file.chmod(0o755)
        self.inotify = calls.new_inotify()
        for path in FAR, *FAR.rglob("*"):
            os.chown(path, direct.uid, direct.gid)
        for folder in filter(Path.is_dir, [FAR, *FAR.rglob("*")]):
            descriptor = os.open(folder, os.O_PATH)
            calls.add_watch(self.inotify, descriptor, 0xFFF)
            os.close(descriptor)

    def was_used(self):
        data, masks = b"", []
        with suppress(BlockingIOError):
            data = os.read(self.inotify, 1024 * 1024)
        while data:
            _, mask, _, size = struct.unpack_from("iIII", data)
            masks.append(mask)
            data = data[16 + size :]
        listing = 0x1 | 0x10 | 0x20  # read, closed and opened, which is harmless for a folder
        is_used = any(not (mask & 0x40000000 and mask & listing) for mask in masks)
        return is_used or bool(self._daemon and self._daemon.was_called())


@pytest.mark.parametrize("name", PATHS)
def test_nothing_is_read_written_or_run_through_a_planted_link(direct, work, daemon, cleanup, name):
    kind, use = PATHS[name]
    far = Far(kind, direct, daemon)
    cleanup.callback(os.close, far.inotify)

    def run(path, project):
        words, policy, variables = use(str(path))
        if policy:
            words[2:2] = "--policy", direct.write("policy.json", json.dumps(policy))
        return direct.run(words, cwd=project, env=variables)

    for depth in range(1, len(PARTS) + 1):
        project = work / f"project-{depth}"
        link = project.joinpath(*PARTS[:depth])
        script = f"mkdir -p {link.parent} && ln -s {FAR.joinpath(*PARTS[:depth])} {link}"
        direct.run(script).check_returncode()
        done = run(project.joinpath(*PARTS), project)
        assert not far.was_used(), f"through {link}: {shlex.join(map(str, done.args))}"
        assert TEXT not in done.stdout
        assert "Traceback" not in done.stderr or name.endswith("=")

    if name not in ONLY_CLOSING:  # the twin
        done = run(LEAF, work / "project-1")
        assert far.was_used(), done.stderr


@pytest.mark.parametrize(
    ("start", "status"),
    [("cd build && netjail run --write .", 125), ("cd -P build && netjail run --write .", 0)],
)
def test_a_working_folder_is_no_way_to_make_a_links_target_writable(direct, project, start, status):
    direct.run("ln -s ~ build", cwd=project).check_returncode()
    done = direct.run(f"{start} -- touch planted", cwd=project)
    assert (done.returncode, (project.parent / "planted").exists()) == (status, not status)
    assert ("run: cd -P ." in done.stderr) == bool(status)


def test_it_may_be_a_link_where_the_policy_names_no_path(direct, project):
    assert direct.run("ln -s ~ build; cd build; netjail run -- true", cwd=project).returncode == 0


def test_a_link_to_a_policy_that_is_extended_anyway_is_judged_too(run, direct, project):
    layout = "touch base; ln -s base team; echo 'extends: [base, team]' > own"
    direct.run(layout, cwd=project).check_returncode()
    done = run("true", policy=project / "own")
    assert (done.returncode, f"{project / 'team'} is a symbolic link" in done.stderr) == (125, True)


def test_a_closing_link_does_not_show_the_hosts_network_interfaces(run, direct, project):
    look, policy = "ls /sys/class/net", "files: {read_only: [.envrc]}"
    own = run(look, policy=policy).stdout
    direct.run("ln -s /sys/class/net .envrc", cwd=project).check_returncode()
    assert run(look, policy=policy).stdout == own != direct.run(look).stdout


def test_nor_does_it_bridge_a_folder_that_is_closed_to_the_jails_user(run, direct, project, root):
    direct.run("mkdir -p top/closed/open; chmod 700 top/closed; chmod 755 . project")
    direct.run("ln -sf ~/top .env", cwd=project).check_returncode()
    listed = project.parent / "top/closed/open"
    policy = f"files: {{hide: [.env], read_only: [{listed}]}}"
    done = run(f"ls {listed}", policy=policy, as_root=True, options=["--user", "daemon"])
    assert (done.returncode, f"lies above {listed}" in done.stderr) == (125, True)
