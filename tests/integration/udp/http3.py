"""HTTP/3 by aioquic.

serve ADDRESS CERTIFICATE KEY [retry]
get HOST SNI [v1|v2|v1-to-v2]
in-turn HOST COUNT
"""

import asyncio
import os
import socket
import sys
import time

from aioquic.asyncio import QuicConnectionProtocol, connect, serve
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import HandshakeCompleted
from aioquic.quic.packet import QuicProtocolVersion

V1, V2 = QuicProtocolVersion.VERSION_1, QuicProtocolVersion.VERSION_2
VERSIONS = {"v1": (V1, [V1]), "v2": (V2, [V2]), "v1-to-v2": (V1, [V2, V1])}
PAGE = b"<p>sent by HTTP/3</p>" + b" " * 200_000


class Http3(QuicConnectionProtocol):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.http = None

    def quic_event_received(self, event):
        self.http = self.http or H3Connection(self._quic)
        for each in self.http.handle_event(event):
            self.on_http(each)


class Server(Http3):
    def on_http(self, event):
        if isinstance(event, HeadersReceived):
            head = [(b":status", b"200"), (b"content-type", b"text/html")]
            self.http.send_headers(event.stream_id, head)
            self.http.send_data(event.stream_id, PAGE, end_stream=True)
            self.transmit()


class Client(Http3):
    async def get(self, name):
        self.body, self.has_ended = b"", asyncio.Event()
        head = {":method": "GET", ":scheme": "https", ":authority": name, ":path": "/"}
        fields = [(key.encode(), value.encode()) for key, value in head.items()]
        self.http.send_headers(self._quic.get_next_available_stream_id(), fields, end_stream=True)
        self.transmit()
        await self.has_ended.wait()
        return self.body

    def on_http(self, event):
        if isinstance(event, DataReceived):
            self.body += event.data
            if event.stream_ended:
                self.has_ended.set()


async def run_server(address, certificate, key, retry=""):
    settings = QuicConfiguration(is_client=False, alpn_protocols=H3_ALPN)
    settings.load_cert_chain(certificate, key)
    await serve(address, 443, configuration=settings, create_protocol=Server, retry=bool(retry))
    print("listening", flush=True)
    await asyncio.sleep(300)


async def run_client(host, name, version="v1"):
    first, supported = VERSIONS[version]
    settings = QuicConfiguration(
        alpn_protocols=H3_ALPN,
        server_name=name,
        original_version=first,
        supported_versions=supported,
        idle_timeout=float(os.environ.get("PATIENCE", 60)),
    )
    settings.load_verify_locations(os.environ["SSL_CERT_FILE"])
    async with connect(host, 443, configuration=settings, create_protocol=Client) as client:
        is_whole = await client.get(name) == PAGE
        print("whole" if is_whole else "damaged", "v2" if client._quic._version == V2 else "v1")


async def run_in_turn(host, count):
    """From one socket, as quic-go does. Prints how many handshakes were completed."""
    settings = QuicConfiguration(alpn_protocols=H3_ALPN, server_name=host)
    settings.load_verify_locations(os.environ["SSL_CERT_FILE"])
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.settimeout(60)
    client.connect((host, 443))

    def transmit(quic):
        for datagram, _ in quic.datagrams_to_send(time.monotonic()):
            client.send(datagram)

    completed = 0
    while completed < int(count):
        quic = QuicConnection(configuration=settings)
        quic.connect(client.getpeername(), time.monotonic())
        while not any(isinstance(x, HandshakeCompleted) for x in iter(quic.next_event, None)):
            transmit(quic)
            quic.receive_datagram(*client.recvfrom(65535), time.monotonic())
        transmit(quic)
        quic.close()
        transmit(quic)
        completed += 1
    print(completed)


if __name__ == "__main__":
    run = {"serve": run_server, "get": run_client, "in-turn": run_in_turn}[sys.argv[1]]
    asyncio.run(run(*sys.argv[2:]))
