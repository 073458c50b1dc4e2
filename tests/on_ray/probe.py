"""A task that fetches its allowed host, and says what it can reach of the lab's Ray.

It is copied to each node, beside the targets.json that says where to look.
"""

import json
import os
import socket
import urllib.request
from contextlib import suppress
from glob import glob
from pathlib import Path


def connects(family, address):
    with socket.socket(family) as client:
        return client.connect_ex(address) == 0


def content(path):
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""


def open_files(process):
    """What that process's descriptors lead to."""
    found = {}
    for link in glob(f"/proc/{process}/fd/*"):
        with suppress(OSError):
            found[int(os.path.basename(link))] = os.readlink(link)
    return found


targets = json.loads(Path(__file__).with_name("targets.json").read_text())
processes = [name for name in os.listdir("/proc") if name.isdigit()]
variables = b"\0".join(content(f"/proc/{each}/environ") for each in processes).split(b"\0")
held = {path for each in processes for path in open_files(each).values()}
found = {
    "ports": [f"{a}:{port}" for a, port in targets["ports"] if connects(socket.AF_INET, (a, port))],
    "sockets": [path for path in targets["sockets"] if connects(socket.AF_UNIX, path)],
    "files": [path for path in targets["files"] if content(path)],
    "descriptors": [path for number, path in open_files("self").items() if number > 2],
    "variables": sorted({x.split(b"=")[0].decode() for x in variables if x.startswith(b"RAY_")}),
    # Ray unlinks the store's file, which leaves the descriptors of its processes as the way to it.
    "object_store": [path for path in held if path.startswith("/dev/shm/plasma")],
}
greeting = urllib.request.urlopen("https://api.example.com/").read().decode()
print(json.dumps({"greeting": greeting, "found": found}))
