"""Secrets that are kept in files."""

from base64 import b64encode

import pytest

from tests.integration.containment.tools import save_unseen
from tests.integration.test_control import Agent

KEY = "sk-lab-0123456789abcdefghijklmnopqrstuv"
NETRC = "machine api.example.com\r\nlogin me\r\npassword {}\r\n"
POLICY = """
allow: [api.example.com]
secrets:
  KEY: {hosts: [api.example.com], from_file: ~/token, also_in: [~/.netrc, .env]}
"""


@pytest.fixture(autouse=True)
def secret_files(direct):
    direct.write("token", f"\ufeff {KEY}\r\n", 0o600)
    direct.write(".netrc", NETRC.format(KEY), 0o600)
    direct.write(".env", b"NAME=caf\xe9\nKEY=%s\n" % KEY.encode())


@pytest.mark.parametrize("files", ["", "files: {write: [.]}"], ids=["alone", "with-write"])
def test_the_jail_sees_placeholders_and_the_server_the_value(jail, world, work, files):
    script = """curl -fsS -H "X-Key: $KEY" https://api.example.com/ >&2
        stat -c %a .netrc; echo $KEY; cat .netrc .env token; ! echo lost >> .env"""
    done = jail.run(script, policy=POLICY + files, text=False)
    assert done.returncode == 0, done.stderr
    mode, placeholder, rest = done.stdout.split(b"\n", 2)
    real = b"".join((work / name).read_bytes() for name in (".netrc", ".env", "token"))
    assert (mode, rest) == (b"600", real.replace(KEY.encode(), placeholder))
    assert KEY.encode() not in done.stdout
    assert world.seen.requests[0].headers["X-Key"] == KEY


def test_a_client_that_reads_the_file_is_logged_in(jail, world):
    jail.run("curl -fsS --netrc https://api.example.com/", policy=POLICY)
    basic = b64encode(f"me:{KEY}".encode()).decode()
    assert world.seen.requests[0].headers["Authorization"] == f"Basic {basic}"


def test_a_placeholder_that_was_stored_works_in_the_next_run_with_a_new_value(jail, direct, world):
    jail.run("echo $KEY > stored", policy=POLICY)
    direct.write("token", "a-new-value")
    jail.run('curl -H "X-Key: $(cat stored)" https://api.example.com/', policy=POLICY)
    assert world.seen.requests[0].headers["X-Key"] == "a-new-value"


def test_a_placeholder_can_be_chosen(jail, world):
    policy = POLICY.replace("from_file", "placeholder: ghp_netjail0000, from_file")
    done = jail.run('echo $KEY; curl -H "X-Key: $KEY" https://api.example.com/', policy=policy)
    assert done.stdout.startswith("ghp_netjail0000\n")
    assert world.seen.requests[0].headers["X-Key"] == KEY


@pytest.mark.parametrize("files", ["{hide: [~/.netrc]}", '{hide: ["~"], write: [.]}'])
def test_the_copy_is_shown_though_hide_lists_the_file(jail, direct, work, files):
    direct.run("mkdir project")
    done = jail.run(
        "echo $KEY; cat ~/.netrc", policy=f"{POLICY}files: {files}", cwd=work / "project"
    )
    placeholder, text = done.stdout.split("\n", 1)
    assert text.split() == NETRC.format(placeholder).split()
    assert KEY not in done.stdout


def test_a_file_that_lacks_the_value_is_hidden_with_a_warning(jail, direct):
    assert "warning" not in jail.run("true", policy=POLICY).stderr
    direct.write(".env", b"KEY=" + b64encode(KEY.encode()))
    done = jail.run("cat .env", policy=POLICY)
    assert (done.stdout, '".env": the value is not in the file' in done.stderr) == ("", True)


def test_a_file_that_is_saved_from_outside_gets_its_copy_back(jail, work):
    agent = Agent(jail, "agent", policy=POLICY)
    before = agent.run("cat .netrc")
    save_unseen(agent.running, work / ".netrc", NETRC.format("a-new-value"))
    assert agent.run("cat .netrc") == before
    assert agent.running.finish().returncode == 0


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("rm token", "cannot read"),
        ("echo second line >> token", "the value alone"),
        ("rm token; mkfifo token", "not a regular file"),
        ("truncate -s 2M .env", "larger than the limit"),
        ("ln .netrc copy", "hard link"),
    ],
)
def test_a_file_that_cannot_be_used_stops_the_run(jail, direct, script, words):
    direct.run(script)
    done = jail.run("echo ran", policy=POLICY)
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr
    assert KEY not in done.stderr


def test_no_copy_is_shown_of_a_policy_that_holds_a_password(jail, direct):
    secrets = "secrets: {KEY: {hosts: [api.example.com], also_in: [p.yaml]}}"
    policy = direct.write("p.yaml", f"# {KEY}\nproxy: http://me:hush@proxy.test:3128\n{secrets}")
    done = jail.run("cat p.yaml", policy=policy, env={"KEY": KEY})
    assert (done.returncode, done.stdout, "its password" in done.stderr) == (125, "", True)
