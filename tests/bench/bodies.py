"""Load runs in which services read large bodies, while another connection echoes."""

import json

from netjail.services.pypi import Pypi
from tests.integration.services.mock_api import NAME, MockApi
from tests.integration.services.test_load import CURL, conversation, peak_mib
from tests.lab import PYTHON, TIME_SCALE, WEB, Jail

MAX_ECHO_SECONDS, MAX_MIB = 0.1, 256
OLD, YOUNG = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
# It prints the slowest echo while its command runs.
WHILE_ECHOING = f"""
import socket, subprocess, sys, time
connection = socket.create_connection(("{WEB.v4}", 7000))
load, slowest, end = subprocess.Popen(sys.argv[1], shell=True), 0, time.monotonic() + 200
while load.poll() is None and (began := time.monotonic()) < end:
    connection.sendall(b"x")
    connection.recv(1)
    slowest = max(slowest, time.monotonic() - began)
    time.sleep(0.005)
print("slowest", slowest, flush=True)
input()
"""
ECHO_SERVER = f"""
import socket
server = socket.create_server(("{WEB.v4}", 7000))
for _ in range(2):
    with server.accept()[0] as connection:
        while data := connection.recv(1):
            connection.sendall(data)
"""


def while_echoing(lab, runner, rule, script):
    # In a process of its own, or it would wait for the mock API's threads.
    lab.world.start([PYTHON, "-c", ECHO_SERVER], listens_on=(WEB.v4, 7000))
    policy = f'allow: [{{host: {NAME}, {rule}}}, "{WEB.v4}:7000"]'
    running = Jail(runner).popen([PYTHON, "-c", WHILE_ECHOING, script], policy=policy)
    slowest = float(running.process.stdout.readline().split()[1])
    peak, done = peak_mib(running), running.finish("\n")
    assert (done.blocked, done.stderr) == ([], "")
    figures = f"slowest echo {slowest * 1e3:.0f} ms, peak {peak} MiB"
    assert slowest < MAX_ECHO_SECONDS * TIME_SCALE and peak < MAX_MIB, figures
    return figures


def twenty_bodies(lab, scale):
    api, runner, are_whole = MockApi(lab, NAME), lab.runner(), []
    params = {"name": "save", "arguments": json.loads(conversation(int(30_000_000 * scale)))}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    (runner.work / "body").write_bytes(body := json.dumps(message).encode())

    def answer(call):
        are_whole.append(call.body == body)
        call.body = None
        return 200, {}, b""

    api.answer = answer
    script = f"{CURL} -Z --no-progress-meter -X POST -T body https://{NAME}/mcp?[1-20]"
    figures = while_echoing(lab, runner, "service: mcp, tools: [save]", script)
    assert are_whole == [True] * 20
    return f"twenty bodies of {len(body) / 1e6:.0f} MB at once, all judged: {figures}"


def filtered_index(lab, service, path, kind, document):
    """Returns the figures, and what the client got."""
    body, runner = json.dumps(document).encode(), lab.runner()
    MockApi(lab, NAME).answer = lambda call: (200, {"content-type": kind}, body)
    script = f"{CURL} -o index https://{NAME}{path}"
    figures = while_echoing(lab, runner, f"service: {service}, min_age: 3d", script)
    line = f"an index of {len(body) / 1e6:.0f} MB through {service}'s min_age: {figures}"
    return line, json.loads((runner.work / "index").read_bytes())


def npm_index(lab, scale):
    manifest = {"dependencies": {f"package-{n}": "^1.0.0" for n in range(100)}}
    names = [f"1.{n}.0" for n in range(int(50_000_000 * scale) // (len(json.dumps(manifest)) + 50))]
    document = {
        "dist-tags": {"latest": names[-1]},
        "versions": dict.fromkeys(names, manifest),
        "time": dict.fromkeys(names, OLD) | {names[-1]: YOUNG},
    }
    line, shown = filtered_index(lab, "npm", "/a", "application/json", document)
    assert list(shown["versions"]) == names[:-1] and shown["dist-tags"] == {"latest": names[-2]}
    return line


def pypi_index(lab, scale):
    def entry(number, time=OLD):
        name, digest = f"a-1.{number // 20}-{number}-py3-none-any.whl", {"sha256": "0" * 64}
        url = f"https://files.example.com/packages/{number:064}/{name}"
        fields = {"hashes": digest, "core-metadata": digest, "size": 1, "yanked": False}
        return {"filename": name, "url": url, "upload-time": time, **fields}

    files = list(map(entry, range(int(50_000_000 * scale) // len(json.dumps(entry(50_000))))))
    document = {"files": [*files, entry(len(files), YOUNG)]}
    line, shown = filtered_index(lab, "pypi", "/simple/a/", Pypi.page_type, document)
    assert shown == {"files": files}
    return line


CHECKED = (twenty_bodies, npm_index, pypi_index)
