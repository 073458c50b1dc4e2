"""Runs in the jail, and does what each line of standard input says. Every loop is bounded."""

import json
import resource
import selectors
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dns.message

NAME = "nginx.example.com"
PATIENCE = 30
held = []


def connect(port=80):
    return socket.create_connection((ADDRESS, port), PATIENCE)


def is_served(connection, path="/", header="Accept: */*"):
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {NAME}\r\n{header}\r\n\r\n".encode())
    return connection.recv(4096).startswith(b"HTTP/1.1 200")


def fetch():
    with socket.create_connection((NAME, 80), PATIENCE) as connection:
        return is_served(connection)


def hold(count):
    """Open connections one by one, then use them all while all are open."""
    for _ in range(count):
        with suppress(ConnectionError):
            if is_served(connection := connect()):
                held.append(connection)
    for connection in held:
        drain(connection)
    return sum(map(is_served, held))


def drain(connection):
    connection.setblocking(False)
    with suppress(BlockingIOError):
        connection.recv(4096)
    connection.settimeout(PATIENCE)


def release():
    while held:
        held.pop().close()


def churn(count):
    def one(_):
        began = time.monotonic()
        with connect() as connection:
            assert is_served(connection, header="Connection: close")
            while connection.recv(4096):
                pass
        return time.monotonic() - began

    with ThreadPoolExecutor(8) as pool:
        return max(pool.map(one, range(count), timeout=600))


def abandon_connects(count, hosts):
    """Sends each of the hosts this many SYNs, and waits for no answer."""
    for address in list(map(socket.gethostbyname, hosts)) * count:
        with socket.socket() as client:
            client.setblocking(False)
            client.connect_ex((address, 443))


def begin_connects(count, host, port):
    """All at once. They stay open."""
    address = socket.gethostbyname(host)
    for _ in range(count):
        held.append(client := socket.socket())
        client.setblocking(False)
        client.connect_ex((address, port))


def finish_connects():
    """Has a byte echoed on each one that was begun. Returns how many came back."""
    served, ends = 0, time.monotonic() + 2 * PATIENCE
    with selectors.DefaultSelector() as waiting:
        for client in held:
            waiting.register(client, selectors.EVENT_WRITE)
        while waiting.get_map() and time.monotonic() < ends:
            for (client, _, awaited, _), _ in waiting.select(1):
                waiting.unregister(client)
                with suppress(OSError):
                    if awaited == selectors.EVENT_READ:
                        served += client.recv(1) == b"x"
                    elif client.send(b"x"):
                        waiting.register(client, selectors.EVENT_READ)
    return served


def timed_fetches(count):
    """A tenth of a second apart. Returns the slowest."""
    slowest = 0
    for _ in range(count):
        time.sleep(0.1)
        began = time.monotonic()
        assert fetch()
        slowest = max(slowest, time.monotonic() - began)
    return slowest


def download_without_reading():
    held.append(connect())
    return is_served(held[-1], "/big")


def stall(count):
    for _ in range(count):
        held.append(connect(443))
        held[-1].sendall(b"\x16\x03\x01\x02\x00\x01")


def look_up(count, domain, waits=True):
    """Keeps 50 in flight, which is all that a socket's buffer is sure to hold."""
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.settimeout(PATIENCE)
        resolver.connect(("127.0.0.1", 53))
        for start in range(0, count, 50):
            numbers = range(start, min(count, start + 50))
            for number in numbers:
                resolver.send(dns.message.make_query(f"n{number}.{domain}", "A").to_wire())
            for _ in numbers if waits else ():
                resolver.recv(512)


def send_packets(count):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number in range(count):
            with suppress(OSError):
                sender.sendto(b"x", ("10.0.0.5", 1000 + number % 60_000))


def spray(count, prefix):
    """One datagram to each of so many addresses, a few at a time, from one socket."""
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number in range(count):
            sender.sendto(bytes(1000), (f"{prefix}.{number // 250}.{1 + number % 250}", 4000))
            if number % 100 == 99:
                time.sleep(0.05)


def obey(actions):
    global ADDRESS
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ADDRESS = socket.gethostbyname(NAME)
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        print(json.dumps(actions[action](*arguments)), flush=True)


if __name__ == "__main__":
    obey(globals())
