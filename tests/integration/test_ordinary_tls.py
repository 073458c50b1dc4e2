"""TLS runs end to end: the relay reads the name and changes nothing."""

import base64
import hashlib
import random
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.lab import GREETING, NGINX, SPARE, require

pytest_plugins = ["tests.integration.both_ends"]

NAME = "spare.example.com"
CURL_PIN_MISMATCH = 90


def vector(length_size, data):
    return len(data).to_bytes(length_size) + data


def extension(kind, data):
    return kind.to_bytes(2) + vector(2, data)


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def browser_hello():
    """RFC 8446, 4.1.2, with a post-quantum key share, ECH GREASE and the SNI last."""
    noise = random.Random(0).randbytes
    x25519_mlkem768 = b"\x11\xec"
    outer_ech = b"\x00\x00\x01\x00\x01" + noise(1) + vector(2, noise(32)) + vector(2, noise(208))
    extensions = [
        extension(0x0A0A, b""),  # GREASE
        extension(43, vector(1, b"\x03\x04")),  # supported_versions
        extension(10, vector(2, x25519_mlkem768)),  # supported_groups
        extension(51, vector(2, x25519_mlkem768 + vector(2, noise(1216)))),  # key_share
        extension(0xFE0D, outer_ech),
        extension(21, bytes(3000)),  # padding
        extension(0, vector(2, b"\x00" + vector(2, NAME.encode()))),
    ]
    start = b"\x03\x03" + noise(32) + vector(1, noise(32))
    suites_and_compression = vector(2, b"\x1a\x1a\x13\x01") + vector(1, b"\x00")
    return b"\x01" + vector(3, start + suites_and_compression + vector(2, b"".join(extensions)))


@pytest.mark.parametrize("record_size", [16384, 512, 3])
@pytest.mark.parametrize("segment_size", [65536, 1200])
def test_a_large_hello_passes_however_it_is_split(program, listen, record_size, segment_size):
    records = (b"\x16\x03\x01" + vector(2, part) for part in pieces(browser_hello(), record_size))
    hello = b"".join(records)
    accept = listen(443)
    client = program.connect(NAME, 443)
    for segment in pieces(hello, segment_size):
        client.send(segment)
        client.expect_silence(0.02)  # no alert, and time for the relay to read this part alone
    server = accept()
    server.expect(hello)
    server.tell(client, b"\x16\x03\x03" + vector(2, b"the server's turn"))


def test_a_real_handshake_with_a_hello_of_many_segments_completes(program, lab, nginx):
    context = lab.ca.client_context()
    context.set_alpn_protocols([f"{number:0200}" for number in range(50)] + ["http/1.1"])
    connection = program.connect(nginx.name, 443).socket
    with context.wrap_socket(connection, server_hostname=nginx.name) as secured:
        assert secured.selected_alpn_protocol() == "http/1.1"


def pin_of(certificate):
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return "sha256//" + base64.b64encode(hashlib.sha256(key).digest()).decode()


def test_a_pinned_key_is_the_one_that_the_client_sees(jail, lab, nginx):
    def fetch(certificate):
        command = [require("curl"), "-fsS", "--pinnedpubkey", pin_of(certificate)]
        return jail.run([*command, f"https://{nginx.name}/"], allow=[nginx.name])

    real = ssl.get_server_certificate((NGINX.v4, 443)).encode()
    assert fetch(x509.load_pem_x509_certificate(real)).stdout == GREETING
    other = lab.ca.issue(nginx.name).certificate.read_bytes()
    assert fetch(x509.load_pem_x509_certificate(other)).returncode == CURL_PIN_MISMATCH


def test_the_server_sees_the_clients_certificate(jail, lab, world):
    def greet_by_name(connection):
        ((_, name),) = connection.getpeercert()["subjectAltName"]
        connection.recv(65536)
        connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(name)}\r\n\r\n{name}".encode())

    for address in SPARE:
        world.serve(address, 443, greet_by_name, lab.ca.server_context(NAME, verify_clients=True))
    identity = lab.ca.issue("agent.example.com", client=True)
    command = [require("curl"), "-fsS", "--cert", identity.certificate, "--key", identity.key]
    done = jail.run([*command, f"https://{NAME}/"], allow=[NAME])
    assert done.stdout == "agent.example.com", done.stderr
