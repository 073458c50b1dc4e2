"""What the relay asks of an inspector. It is handed one, and does not import `inspect` itself."""

from typing import Protocol

from netjail.net.tcp_stream import TcpStream
from netjail.relay.http.exchange import Handler
from netjail.relay.tcp.carrier import Carrier
from netjail.wire.tls import ClientHello

AUTHORITY_FILE = "/run/netjail/ca.pem"  # the jail's CA, as the jail sees it
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
)
CA_VARIABLES = (*BUNDLE_VARIABLES, "SSL_CERT_DIR")


class Inspection(Protocol):
    async def relay_tls(self, carrier: Carrier, server: TcpStream, hello: ClientHello) -> None:
        """Terminate TLS, and have every request inside it admitted."""

    def handlers(self, carrier: Carrier) -> list[Handler]:
        """Those that have each request of this connection admitted."""
