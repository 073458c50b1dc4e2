"""Who trusts what: the jail trusts the caller's roots and its CA, the relay the caller's alone."""

import os
import ssl
import struct
import warnings
from contextlib import suppress
from hashlib import sha1

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from netjail.errors import SetupError
from netjail.relay.ca_settings import AUTHORITY_FILE, BUNDLE_VARIABLES
from netjail.relay.inspect.root_files import RootFiles

_ALIAS = b"netjail"
_PASSWORD = "changeit"  # every distribution's default
_JKS_START = bytes.fromhex("feedfeed00000002")
_JKS_TRUSTED_CERTIFICATE = 2
_SHA1_BYTES = 20

_FOLDER = os.path.dirname(AUTHORITY_FILE)


def java_store_with(store: bytes, certificate: x509.Certificate) -> bytes | None:
    """None if the store has a password of its own, or cannot be read."""
    if store.startswith(_JKS_START):
        return _jks_with(store, certificate)
    for password in None, _PASSWORD.encode():
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # about old roots
            return _pkcs12_with(store, certificate, password)
    return None


def _jks_with(store: bytes, certificate: x509.Certificate) -> bytes | None:
    body, seal = store[:-_SHA1_BYTES], store[-_SHA1_BYTES:]
    if seal != _jks_seal(body):
        return None
    encoded = certificate.public_bytes(serialization.Encoding.DER)
    entry = struct.pack("!IH", _JKS_TRUSTED_CERTIFICATE, len(_ALIAS)) + _ALIAS
    entry += struct.pack("!QH5sI", 0, 5, b"X.509", len(encoded)) + encoded  # 0 is its date
    count = int.from_bytes(body[8:12]) + 1
    body = _JKS_START + count.to_bytes(4) + body[12:] + entry
    return body + _jks_seal(body)


def _jks_seal(body: bytes) -> bytes:
    """The format's own checksum, fixed phrase and all."""
    salt = _PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite"
    return sha1(salt + body, usedforsecurity=False).digest()


def _pkcs12_with(store: bytes, certificate: x509.Certificate, password: bytes | None) -> bytes:
    entries = pkcs12.load_pkcs12(store, password).additional_certs
    entries.append(pkcs12.PKCS12Certificate(certificate, _ALIAS))
    encryption = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    return pkcs12.serialize_java_truststore(entries, encryption)


class Trust:
    """Every file is read here, before the command could change one."""

    def __init__(self, roots: RootFiles, authority: x509.Certificate) -> None:
        system, named = roots.of_the_system(), roots.of_the_variables()
        default = named.get("SSL_CERT_FILE") or next(iter(system.values()), [])
        default = default + named.get("SSL_CERT_DIR", [])
        self._roots = _bundle([*default, *(pem for pems in named.values() for pem in pems)])
        if not self._roots:
            raise SetupError(
                "inspection found no trusted roots to verify servers with; "
                "install ca-certificates, or set SSL_CERT_FILE"
            )
        ours = authority.public_bytes(Encoding.PEM).decode().strip()
        self.files = {path: _bundle([*pems, ours]) for path, pems in system.items()}
        self.files[AUTHORITY_FILE] = _bundle([ours])
        self.variables = {}
        paths: dict[str, str] = {}
        for name in BUNDLE_VARIABLES:
            own = roots.outranked_by(name)
            if name == "GIT_SSL_CAINFO" and not (own or name in named):
                continue  # git reads the system's bundle, and its own settings can then still count
            bundle = _bundle([*named.get(name, [*default, *own]), ours])
            self.variables[name] = paths.setdefault(bundle, f"{_FOLDER}/roots-{len(paths)}.pem")
        self.files |= {path: bundle for bundle, path in paths.items()}
        for path, content in roots.java_stores().items():
            if store := java_store_with(content, authority):
                self.files[path] = store.decode(errors="surrogateescape")

    def upstream_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.hostname_checks_common_name = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate may be the anchor
        try:
            context.load_verify_locations(cadata=self._roots)
        except ssl.SSLError as error:
            raise SetupError(f"a trusted root is damaged ({error}); check the bundles") from None
        return context


def _bundle(pems: list[str]) -> str:
    return "".join(f"{pem}\n" for pem in dict.fromkeys(pems))
