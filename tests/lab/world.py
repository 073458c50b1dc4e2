"""The far side of the link: the mocks, and the means to add more."""

import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial

from . import kernel, network, web
from .addresses import EVIL, METADATA, NGINX, OTHER_RESOLVER, PRIVATE, RESOLVER, SPARE, WEB
from .capture import Capture
from .certificates import Authority
from .processes import Command, Runner
from .record import Record
from .resolver import Resolver
from .servers import DatagramServer, StreamServer
from .waiting import wait_until

SITES = (*WEB, *EVIL, *PRIVATE, *METADATA)
RESOLVERS = (*RESOLVER, *OTHER_RESOLVER)
ADDRESSES = frozenset({*SITES, *RESOLVERS, *NGINX, *SPARE})


class World:
    def __init__(self, namespace: int, authority: Authority, runner: Runner, capture: bool) -> None:
        self._namespace = namespace
        self._runner = runner
        self._addresses: set[str] = set()
        self._servers = ExitStack()
        self._any_name = web.context_for_any_name(authority, *SITES)
        with self.inside():
            self._capture = Capture() if capture else None
        self._start_mocks()

    def reset(self) -> None:
        """Undo whatever a test added or changed, and forget what it sent."""
        self._runner.close()
        self._servers.close()
        self.blackhole(*self._addresses - ADDRESSES)
        self._start_mocks()
        self.seen.clear()

    def _start_mocks(self) -> None:
        """With a new record too, since the last test's mocks may still be working off a burst."""
        self.add_address(*ADDRESSES)
        self.seen = Record(self._capture)
        self.dns = Resolver(self.seen)
        for address in RESOLVERS:
            self.serve_udp(address, 53, partial(self.dns.serve_datagram, address))
            self.serve(address, 53, self.dns.serve_stream)
        for address in SITES:
            self.serve_site(address, 80)
            self.serve_site(address, 443, tls=True)

    def inside(self) -> AbstractContextManager[None]:
        """Sockets and processes made in this block belong to the world."""
        return kernel.in_network(self._namespace)

    @contextmanager
    def capturing(self) -> Iterator[Record]:
        """The packets that arrive during this block, even in a lab that has no capture."""
        with self.inside():
            capture = Capture()
        with closing(capture):
            yield Record(capture)

    def add_address(self, *addresses: str) -> None:
        self._change_addresses("add", set(addresses) - self._addresses)

    def blackhole(self, *addresses: str) -> None:
        """Packets to these addresses are recorded but never answered."""
        self._change_addresses("del", set(addresses) & self._addresses)

    def serve(
        self,
        address: str,
        port: int,
        handler: Callable[[socket.socket], object],
        tls: ssl.SSLContext | None = None,
    ) -> StreamServer:
        return self._listen(StreamServer, address, port, handler, tls)

    def serve_udp(
        self, address: str, port: int, handler: Callable[[bytes], bytes | None]
    ) -> DatagramServer:
        return self._listen(DatagramServer, address, port, handler)

    def serve_site(self, address: str, port: int, tls: bool = False) -> StreamServer:
        """The mock web site, on one more address or port."""
        context = self._any_name if tls else None
        return self.serve(address, port, partial(web.Site, self.seen), context)

    def start(
        self, command: Command, listens_on: tuple[str, int] | None = None, **options
    ) -> subprocess.Popen:
        """Start a real program in the world. Its output goes where the caller's does."""
        with self.inside():
            process = self._runner.popen(command, **{"stdout": None, "stderr": None} | options)
        if listens_on:
            self.wait_for_listener(process, *listens_on)
        return process

    def wait_for_listener(self, process: subprocess.Popen, address: str, port: int) -> None:
        def listening() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} exited with {process.returncode}")
            try:
                with self.inside(), socket.create_connection((address, port), timeout=1):
                    return True
            except OSError:
                return False

        wait_until(listening, f"{process.args} to listen on port {port}")

    def _listen(self, server_class, address: str, *arguments):
        self.add_address(address)
        with self.inside():
            server = server_class(address, *arguments)
        self._servers.callback(server.close)
        return server

    def _change_addresses(self, verb: str, addresses: set[str]) -> None:
        if addresses:
            suffixes = {address: "/128 nodad" if ":" in address else "/32" for address in addresses}
            lines = (f"address {verb} {one}{suffix} dev lo" for one, suffix in suffixes.items())
            network.ip(self._namespace, *lines)
            self._addresses ^= addresses
