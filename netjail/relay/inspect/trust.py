"""Who trusts what: the jail trusts the caller's roots and its CA, the relay the caller's alone."""

import os
import ssl

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from netjail.errors import SetupError
from netjail.relay.inspect.java_store import with_certificate
from netjail.relay.inspect.root_files import RootFiles
from netjail.relay.inspection import AUTHORITY_FILE, BUNDLE_VARIABLES

_FOLDER = os.path.dirname(AUTHORITY_FILE)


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
            if store := with_certificate(content, authority):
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
