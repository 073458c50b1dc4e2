"""Where a program fails for want of something that the jail closes, netjail names the remedy."""

import socket

import pytest

from tests.lab import PYTHON, require

TRY_PORT = """
import socket, sys
client = socket.socket(socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET, int(sys.argv[3]))
client.settimeout(0.5)
try:
    client.connect((sys.argv[1], int(sys.argv[2])))
    client.send(b"hello")
    client.recv(1)
except TimeoutError:
    print("delivered")
except ConnectionRefusedError:
    print("refused")
"""
LOG_IN = """
import socket, subprocess
with socket.create_server(("127.0.0.1", 1455)):
    subprocess.run(["netjail", "why"])
"""
BWRAP = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all"


def listening(host, kind):
    server = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    server.bind((host, 0))
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_port_of_the_hosts_loopback(direct, jail, host, kind):
    with listening(host, kind) as server:
        port = server.getsockname()[1]
        client = f"{PYTHON} {direct.write('try.py', TRY_PORT)} {host}"
        assert direct.run(f"{client} {port} {kind.value}").stdout == "delivered\n"
        done = jail.run(f"{client} {port} {kind.value}; {client} 9 {kind.value}; netjail why")
    assert done.stdout.startswith("refused\nrefused\n")
    for text in done.stdout, done.stderr:
        assert f"add: {'udp://' if kind == socket.SOCK_DGRAM else ''}localhost:{port}" in text
        assert "localhost:9 " not in text


def test_ignore_silences_that(jail):
    with listening("127.0.0.1", socket.SOCK_STREAM) as server:
        port = server.getsockname()[1]
        done = jail.run(f"nc -z 127.0.0.1 {port}", policy=f"ignore: ['localhost:{port}']")
    assert (done.returncode, done.stderr) == (1, "")


def test_bubblewrap(direct, jail):
    require("bwrap")
    assert direct.run(f"{BWRAP} true").returncode == 0
    assert "nested_sandboxes: true" in jail.run(f"{BWRAP} true || netjail why").stdout


@pytest.mark.parametrize(
    "inside",
    [f"curl -s evil.example; {BWRAP}", "netjail run --allow evil.example -- sh -c"],
    ids=["bubblewrap", "netjail"],
)
def test_why_answers_from_a_nested_sandbox(jail, inside):
    why = "'curl -s evil.example; netjail why'" if "netjail" in inside else "netjail why"
    done = jail.run(f"{inside} {why}", options=["--nested-sandboxes"])
    assert "to allow it, add: evil.example" in done.stdout, done.stderr
    assert ("runs inside another" in done.stdout) == ("netjail" in inside)


@pytest.mark.parametrize("agent", ["ssh-agent", "gpg-agent"])
def test_an_agent_on_the_host(jail, work, agent):
    path = work / f"S.{agent}"
    env = {"SSH_AUTH_SOCK": str(path)} if agent == "ssh-agent" else {}
    with socket.create_server(str(path), family=socket.AF_UNIX):
        path.chmod(0o666)
        closed = jail.run("netjail why", env=env).stdout
        opened = jail.run("netjail why", env=env, policy=f"unix_sockets: [{path}]").stdout
    assert f"{agent} is closed. To open it, add: unix_sockets: [" in closed
    assert agent not in opened


def test_a_logins_callback_port(jail):
    assert "--publish 1455" in jail.run([PYTHON, "-c", LOG_IN]).stdout
    assert "1455" not in jail.run([PYTHON, "-c", LOG_IN], options=["--publish", "1455"]).stdout


def test_a_policy_that_git_must_replace(direct, jail, work):
    git = f"{require('git')} -c user.name=Lab -c user.email=lab@example.com"
    direct.run(
        f"""{git} init -qb main; echo 'allow: []' > p.yaml; {git} add p.yaml; {git} commit -qm One
        {git} checkout -qb other; echo '# two' >> p.yaml; {git} commit -qam Two"""
    ).check_returncode()
    done = jail.run(f"{git} checkout -q main; netjail why", policy=work / "p.yaml")
    assert "unable to unlink" in done.stderr
    assert "Keep the policy outside the repository" in done.stdout
