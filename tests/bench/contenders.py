"""The ways of running a client that the benchmark compares."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.integration.mirror import Mirror
from tests.integration.services.mock_api import NAME as MOCK_API
from tests.lab import HOST, NETJAIL, NGINX, PYTHON, REPOSITORY, SPARE, Lab, read_log, wait_until
from tests.lab.nginx import Nginx
from tests.lab.processes import Runner
from tests.lab.programs import find

TOOLS = REPOSITORY / ".cache/bench"
FRONT = "front.example.com"  # leads to the relays that are servers, not wrappers
RESOLVER = "93.184.215.55"
PACKAGES = [f"package-{number}" for number in range(100)]

_NGINX = "access_log off; client_max_body_size 0; location /upload { dav_methods PUT; }"
_HAPROXY = f"""
defaults
  mode tcp
  option splice-auto
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen tls
  bind {HOST.v4}:8443
  tcp-request inspect-delay 5s
  tcp-request content accept if {{ req.ssl_sni -i {FRONT} }}
  tcp-request content reject
  server nginx {NGINX.v4}:443
listen plain
  mode http
  bind {HOST.v4}:8080
  http-request deny unless {{ hdr(host) -i {FRONT}:8080 }}
  server nginx {NGINX.v4}:80
"""
_SANDLOCK = f"""
import os, sys, sandlock
allowed = ["{Nginx.name}:443", "{Nginx.name}:80"]
box = sandlock.Sandbox(fs_readable=["/"], fs_writable=[os.getcwd(), "/dev"], net_allow=allowed)
done = box.run(sys.argv[1:])
sys.stdout.buffer.write(done.stdout)
sys.stderr.buffer.write(done.stderr)
sys.exit(not done.success)
"""
_WITHOUT_NAMING = """
from netjail.net.socket_tables import SocketTables
SocketTables.inode = SocketTables.before_redirection = lambda *_: None
import netjail.__main__
"""
_CROWD = """
import os, subprocess, sys
spare = [os.open(os.devnull, os.O_RDONLY) for _ in range(7)]  # and three standard streams
for _ in range(1000):
    subprocess.Popen(["sleep", "3600"], pass_fds=spare)
print(flush=True)
sys.stdin.read()
"""


@dataclass
class Contender:
    name: str
    runner: Runner
    wrapper: list = field(default_factory=list)
    https: str = f"https://{Nginx.name}"
    http: str = f"http://{Nginx.name}"

    def output(self, *command) -> str:
        done = self.runner.run([*self.wrapper, *command], timeout=120)
        if done.returncode:
            raise RuntimeError(f"{self.name} failed at {command[0]}: {done.stderr[-500:]}")
        return done.stdout


def start_world(lab: Lab, runner: Runner) -> Nginx:
    """Servers in C, so that no contender gains from a slow mock."""
    lab.world.add_address(RESOLVER)
    records = [f"--host-record={Nginx.name},{NGINX.v4}", f"--host-record={FRONT},{HOST.v4}"]
    records.append(f"--host-record={MOCK_API},{SPARE.v4}")
    options = "--keep-in-foreground --conf-file= --pid-file= --no-resolv --no-hosts --local=/#/"
    dnsmasq = [find("dnsmasq"), *options.split(), "-z", f"--listen-address={RESOLVER}", *records]
    lab.world.start(dnsmasq, listens_on=(RESOLVER, 53))
    lab.write_etc("resolv.conf", f"nameserver {RESOLVER}\n")
    return Nginx(lab.world, lab.ca, runner, _NGINX)


def start_http3(lab: Lab, nginx: Nginx) -> None:
    """ngtcp2's example server, beside nginx and with the same files."""
    certificate, key = lab.ca.issue(Nginx.name)
    command = [find("gtlsserver"), "-qd", nginx.files, NGINX.v4, "443", key, certificate]
    lab.world.start(command, stderr=subprocess.DEVNULL)  # it reports each connection's end


def publish_packages(lab: Lab, nginx: Nginx) -> None:
    mirror = Mirror(lab)
    for name in PACKAGES:
        mirror.add_npm_package(f"https://{Nginx.name}/tarballs", name)
    for path, content in mirror.pages.items():
        file = nginx.files / (f"tarballs{path}" if path.endswith(".tgz") else path[1:])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def netjail(runner: Runner, name: str, *rules: str) -> Contender:
    policy = runner.write(f"{name}.yaml", "allow:\n" + "".join(f"  - {rule}\n" for rule in rules))
    return Contender(name, runner, [NETJAIL, "run", "--policy", policy, "--"])


@contextmanager
def crowded_jails(runner: Runner) -> Iterator[dict[str, Contender]]:
    """Two started jails, each with 1,000 idle processes that hold 10,000 descriptors."""
    starters = {"naming": [NETJAIL], "not naming": [PYTHON, "-c", _WITHOUT_NAMING]}
    contenders = {}
    with ExitStack() as stack:
        for name, starter in starters.items():
            options = "--name", name, "--allow", Nginx.name, "--log", f"{name}.jsonl"
            runner.run([*starter, "start", *options]).check_returncode()
            stack.callback(runner.run, [NETJAIL, "stop", name])
            contenders[name] = Contender(name, runner, [NETJAIL, "exec", name, "--"])
            crowd = runner.popen([*contenders[name].wrapper, PYTHON, "-c", _CROWD])
            assert crowd.stdout.readline()
        yield contenders
    for name in starters:
        closes = [x for x in read_log(runner.work / f"{name}.jsonl") if x.event == "close"]
        assert {close.process for close in closes} == {"curl" if name == "naming" else None}


def start_contenders(lab: Lab, runner: Runner) -> dict[str, Contender]:
    files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
    network = {"allowedDomains": [Nginx.name], "deniedDomains": []}
    settings = runner.write("srt.json", json.dumps({"network": network, "filesystem": files}))
    srt = [TOOLS / "node_modules/.bin/srt", "--settings", settings, "--"]
    runner.popen([find("haproxy"), "-db", "-f", runner.write("haproxy.cfg", _HAPROXY)])
    mitmproxy = f"--mode reverse:https://{Nginx.name}@{HOST.v4}:9443 --set stream_large_bodies=1m"
    mitmproxy += " --set block_global=false"  # the lab's addresses look public
    trust = f"--set ssl_verify_upstream_trusted_ca={runner.environment['SSL_CERT_FILE']}"
    identity = runner.write(
        "front.pem", b"".join(Path(x).read_bytes() for x in lab.ca.issue(FRONT))
    )
    runner.popen(
        [TOOLS / "venv/bin/mitmdump", "-q", "--certs", identity, *f"{mitmproxy} {trust}".split()]
    )
    runner.run([NETJAIL, "start", "--name", "bench", "--allow", Nginx.name]).check_returncode()
    contenders = [
        netjail(runner, "netjail, inspecting", f"{{host: {Nginx.name}, methods: [GET, PUT]}}"),
        Contender("mitmproxy", runner, [], f"https://{FRONT}:9443"),
        Contender("direct", runner),
        netjail(runner, "netjail", Nginx.name),
        netjail(runner, "netjail, with UDP", f"udp://{Nginx.name}:443"),
        Contender("netjail exec", runner, [NETJAIL, "exec", "bench", "--"]),
        Contender("srt", runner, srt),
        Contender("HAProxy", runner, [], f"https://{FRONT}:8443", f"http://{FRONT}:8080"),
        Contender("sandlock", runner, [TOOLS / "venv/bin/python", "-c", _SANDLOCK]),
    ]
    for port in "8443", "9443":
        wait_until(lambda at=port: runner.run(["nc", "-z", HOST.v4, at]).returncode == 0, port, 60)
    return {contender.name: contender for contender in contenders}
