"""A second link between the lab's two namespaces, with a round trip of 20 ms.

Not every kernel has netem, so a process holds each packet between two TUN devices.
"""

import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, contextmanager

from tests.lab import HOST, PYTHON, kernel, network

ONE_WAY_SECONDS = 0.010
LINK = "slow"
_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


@contextmanager
def slow_link(lab, *world_addresses):
    """What the host sends to these addresses takes this link, and so do all answers."""
    with ExitStack() as stack:
        near = _new_device(stack, *(f"{address} src {HOST.v4}" for address in world_addresses))
        with lab.world.inside():
            far = _new_device(stack, HOST.v4)
        ends = (near, far)
        carrier = subprocess.Popen([PYTHON, "-m", __name__, *map(str, ends)], pass_fds=ends)
        stack.enter_context(carrier)
        stack.callback(carrier.send_signal, signal.SIGKILL)
        yield


def _new_device(stack, *routes):
    device = os.open("/dev/net/tun", os.O_RDWR)
    stack.callback(os.close, device)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", LINK.encode(), _TUN_WITHOUT_HEADER))
    commands = [f"link set {LINK} up txqueuelen 10000"]
    commands += [f"route add {route} dev {LINK}" for route in routes]
    namespace = kernel.current_network()
    stack.callback(os.close, namespace)
    network.ip(namespace, *commands)
    return device


def _carry(near, far):
    under_way = deque()
    while True:
        wait = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        for source in select.select([near, far], [], [], wait)[0]:
            due = time.monotonic() + ONE_WAY_SECONDS
            under_way.append((due, far if source == near else near, os.read(source, 65536)))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(*under_way.popleft()[1:])


if __name__ == "__main__":
    _carry(*map(int, sys.argv[1:]))
