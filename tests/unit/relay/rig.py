"""The real admission, DNS answers and connection code, with no socket and no resolver."""

import asyncio
import ssl
from contextlib import suppress
from ipaddress import ip_address
from types import SimpleNamespace
from unittest.mock import patch

from dns.rdatatype import RdataType

from netjail.audit.events import is_refusal
from netjail.audit.recorder import Recorder
from netjail.config.model import Policy, plan_of
from netjail.net.errors import Outage
from netjail.net.host import Host
from netjail.net.memory import Memory
from netjail.net.poller import Turns
from netjail.net.stream import ReadBuffer
from netjail.policy.addresses import endpoint
from netjail.policy.proxy import Proxies
from netjail.relay.admission import Admission
from netjail.relay.dns.answers import DnsAnswers
from netjail.relay.http.exchange import Exchange
from netjail.relay.inspect.handlers import handlers_for
from netjail.relay.tcp.connection import Connection

PUBLIC, OTHER_PUBLIC, PRIVATE, METADATA = (
    "93.184.215.10",
    "93.184.215.20",
    "10.0.0.5",
    "169.254.169.254",
)
OWN = "93.184.216.2"
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname = False


def rulebook_for(ceiling=None, **policy):
    plan = plan_of(Policy(**policy), None if ceiling is None else Policy(**ceiling))
    return plan.rulebook._replace(proxies=Proxies.choose(plan.proxy, {}))


def client_hello(name):
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        _TLS.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


class Zone:
    """In place of `Lookups`. A name maps to its addresses, or to the exception that it raises."""

    def __init__(self, names):
        self.names = names
        self.asked = []
        self.during_lookup = lambda: None

    async def host(self, grant, is_proxied):
        self.asked.append(grant.target.host)
        self.during_lookup()
        found = self.names.get(grant.target.host, [PUBLIC])
        if isinstance(found, Exception):
            raise found
        return Host(list(map(ip_address, found)))

    async def search_list(self):
        return []

    async def reply(self, grant, record_type):
        self.asked.append(grant.target.host)
        raise Outage("no answer")


class End:
    """A stream whose peer says `words`, and hangs up at once or when we have finished."""

    def __init__(self, poller, words=b"", waits=False):
        self.poller = poller
        self.buffer = ReadBuffer(poller, 2**16)
        self.buffer.extend(words)
        self.heard = b""
        self.bytes_sent = 0
        self.is_broken = self.is_finished = False
        self._may_hang_up = asyncio.Event()
        if not waits:
            self._may_hang_up.set()

    async def fill(self):
        await self._may_hang_up.wait()
        return False

    async def send(self, data):
        self.heard += data

    def finish(self):
        self.is_finished = True
        self._may_hang_up.set()

    async def until_over(self):
        pass

    async def reset(self):
        pass

    def close(self):
        pass


class Rig:
    def __init__(self, rulebook, names=None, max_names=100):
        self.events = []
        self.recorder = Recorder()
        self.recorder.listeners.append(self.events.append)
        self.zone = Zone(names or {})
        self.admission = Admission(rulebook, max_names, self.recorder, self.zone, {ip_address(OWN)})
        self.poller = SimpleNamespace(memory=Memory(10), turns=Turns())
        self.dns = DnsAnswers(self.admission, self.poller.turns)
        self.server = None
        self.inspection = self
        self.during_dial = lambda: None

    @property
    def refusals(self):
        return [event.reason for event in self.events if is_refusal(event)]

    async def look_up(self, name, kind="A"):
        answer = await self.dns.answer(name, RdataType[kind])
        return answer.rcode.name, [record.to_text() for record in answer.records]

    async def visit(self, target):
        """Do what a client would, from the lookup to the request."""
        address = target.address
        if target.host:
            _, addresses = await self.look_up(target.host)
            if not addresses:
                return
            address = ip_address(addresses[0])
        self._request = (target.method or "GET").encode(), (target.path or "/").encode()
        words = {
            "tls": client_hello(target.host),
            "http": b"%b %b HTTP/1.1\r\nHost: %b\r\n\r\n"
            % (*self._request, endpoint(target.host or address).encode()),
            "tcp": b"\0hello",
        }
        client = End(self.poller, words[target.protocol])
        flow = self.admission.new_flow(address, target.port)
        with patch("netjail.relay.upstream.dial", self.dial):
            await Connection(self.admission, self.inspection, client, flow).serve()

    async def dial(self, admission, poller, grant):
        self.during_dial()
        self.server = End(poller, waits=True)
        return self.server, grant.addresses[0]

    # The rig is its own inspector: it skips TLS and has the one request admitted.
    async def relay_tls(self, carrier, server, hello):
        target = carrier.target
        exchange = Exchange(target, *self._request, target.host.encode(), [], None)
        for handler in self.handlers(carrier):
            handler.on_request(exchange)
        await server.send(b"the request")

    def handlers(self, carrier):
        return handlers_for(self.admission, carrier.target, [])
