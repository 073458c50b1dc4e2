"""A Ray cluster on two nodes of the lab. Ray must start nowhere else: it probes for clouds."""

import json
import re
import secrets
from pathlib import Path

from tests.lab import REPOSITORY, require

RAY = REPOSITORY / ".cache/ray"
HERE = Path(__file__).parent
GCS_PORT, RAYLET_PORT, OBJECT_MANAGER_PORT = 6379, 6380, 6381
WORKER_PORTS = range(10002, 10012)
POD_TOKEN = Path("/run/secrets/token")  # the lab has a /run of its own
PROBE = "python -I ~/probe.py"
SLOW = 600  # seconds; only a hang takes that long


class Cluster:
    """The head keeps Ray's files where Ray puts them. The other node has moved them."""

    def __init__(self, head, other):
        self.head, self.other = self.nodes = head, other
        self.token = token = secrets.token_hex(32)
        for node in self.nodes:
            node.run(["mkdir", ".ray"]).check_returncode()
        self.token_files = {node: [node.write(".ray/auth_token", token)] for node in self.nodes}
        self.token_files[other].append(other.write("token", token))
        POD_TOKEN.parent.mkdir()
        POD_TOKEN.write_text(token)
        self.folders = {head: Path("/tmp/ray"), other: other.work / "r"}  # short, for its sockets
        head.environment["RAY_AUTH_TOKEN"] = token
        other.environment["RAY_AUTH_TOKEN_PATH"] = str(other.work / "token")
        self._start(head, "--head", f"--port={GCS_PORT}", "--include-dashboard=false")
        self._start(
            other, f"--address={head.address}:{GCS_PORT}", f"--temp-dir={self.folders[other]}"
        )
        for node in self.nodes:
            self.drive("keep_a_worker", node.address)
        self.listeners = {node: _listeners(node) for node in self.nodes}
        self.targets = {node: self._targets_from(node) for node in self.nodes}
        for node in self.nodes:
            node.write("targets.json", json.dumps(self.targets[node]))
            node.write("probe.py", (HERE / "probe.py").read_text())

    def drive(self, *words):
        return _output(self.head, ["python", HERE / "driver.py", *words])

    def _start(self, node, *options):
        equip(node)
        common = [
            f"--node-ip-address={node.address}",
            f"--node-manager-port={RAYLET_PORT}",
            f"--object-manager-port={OBJECT_MANAGER_PORT}",
            f"--min-worker-port={WORKER_PORTS[0]}",
            f"--max-worker-port={WORKER_PORTS[-1]}",
            "--num-cpus=1",
            "--object-store-memory=100000000",
            "--disable-usage-stats",
        ]
        _output(node, ["ray", "start", *common, *options])
        node.run("echo data > /dev/shm/of-the-node").check_returncode()

    def _targets_from(self, node):
        """Every port that Ray listens on or may give to a worker, and the node's own secrets."""
        ports = {each: sorted({*self.listeners[each], *WORKER_PORTS}) for each in self.nodes}
        addresses = [(each.address, port) for each in self.nodes for port in ports[each]]
        sockets = _output(node, [require("ss"), "-Hlx"])
        raylet_log = self.folders[node] / "session_latest/logs/raylet.out"
        files = [*self.token_files[node], POD_TOKEN, raylet_log, "/dev/shm/of-the-node"]
        return {
            "ports": addresses + [("127.0.0.1", port) for port in ports[node]],
            "sockets": [line.split()[4].replace("@", "\0") for line in sockets.splitlines()],
            "files": list(map(str, files)),
        }


def equip(node):
    authority = Path(node.environment["SSL_CERT_FILE"]).read_text()
    node.environment |= {
        "PATH": f"{RAY}/bin:{node.environment['PATH']}",
        "SSL_CERT_FILE": str(node.write("ca.pem", authority)),  # the tasks have their own /tmp
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def _listeners(node):
    """Each TCP port with the name of its process. Nothing but Ray runs on a node."""
    table = _output(node, [require("ss"), "-Hltnp"])
    return {int(port): name for port, name in re.findall(r':(\d+) .*?\(\("([^"]+)"', table)}


def _output(node, command):
    done = node.run(command, timeout=SLOW)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
