"""Writes a QUIC client's packets."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from netjail.wire.quic_initial import VERSIONS, initial_keys
from tests.unit.wire import test_client_hello as tls

V1, V2 = VERSIONS
FIRST_ID = bytes.fromhex("8394c8f03e515708")
ACK = b"\2\0\0\0\0"


def hello(name, size=100):
    return tls.hello(tls.padding(size), *[tls.sni(name)] * bool(name))[5:]


def number(value):
    return (0b10 << 30 | value).to_bytes(4)


def crypto(data, offset=0):
    return b"\6" + number(offset) + number(len(data)) + data


def initial(
    frames,
    version=V1,
    first_id=FIRST_ID,
    to=None,
    packet_number=0,
    size=1200,
    source=b"",
    sender=b"client",
):
    """Its keys come from `first_id`. It is addressed `to` the server's own id, if that is given."""
    keys, frames = initial_keys(VERSIONS[version], first_id, sender), frames.ljust(size, b"\0")
    start = bytes([0xC0 | VERSIONS[version].initial_type << 4]) + version.to_bytes(4)
    start += tls.vector(1, first_id if to is None else to) + tls.vector(1, source)
    start += b"\0" + number(1 + len(frames) + 16)
    low_byte = packet_number & 0xFF
    nonce = (int.from_bytes(keys.iv) ^ packet_number).to_bytes(12)
    sealed = AESGCM(keys.key).encrypt(nonce, frames, start + bytes([low_byte]))
    mask = Cipher(algorithms.AES(keys.header_key), modes.ECB()).encryptor().update(sealed[3:19])
    return bytes([start[0] ^ mask[0] & 0x0F]) + start[1:] + bytes([low_byte ^ mask[1]]) + sealed


def handshake_packet(size=40, to=b""):
    return b"\xe0" + V1.to_bytes(4) + tls.vector(1, to) + b"\0" + number(size) + bytes(size)
