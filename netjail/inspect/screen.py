"""Decides on each request of one connection, and looks after the secrets in it and its answer."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from netjail.inspect.scrubber import Messages, Scrubber, grpc_size, websocket_size
from netjail.inspect.vault import Credential, brings_other_credentials, swap_in
from netjail.policy.decision import Reason, Target
from netjail.policy.names import BadName, parse_authority
from netjail.policy.paths import BadPath, checked_path
from netjail.relay.gate import Gate, Refused
from netjail.wire import WireError
from netjail.wire.http import Headers, values

_METHOD = re.compile(rb"[A-Za-z][A-Za-z_-]{0,31}")
_QUERY = re.compile(rb"[!-~\x80-\xff]*")
_METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_PATH_OVERRIDES = (b"x-original-url", b"x-rewrite-url")
_METHOD_PARAMETER = re.compile(r"(?:^|[&;])[_$.](?:http)?method=([^&;]*)", re.IGNORECASE)
# With any of these the answer could come compressed, and hide a secret.
_ENCODING_OFFERS = (
    b"accept-encoding",
    b"connect-accept-encoding",
    b"grpc-accept-encoding",
    b"sec-websocket-extensions",
)
_GRPC_FRAMED = re.compile(rb"application/(?:grpc|grpc-web|connect)(?:\+|$)")
_ENCODINGS = (
    b"connect-content-encoding",
    b"content-encoding",
    b"grpc-encoding",
    b"transfer-encoding",
    b"sec-websocket-extensions",
)


class Exchange:
    """One request that was let through, and its answer."""

    def __init__(self, gate: Gate, target: Target, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self._gate = gate
        self._target = target

    def on_response(self, status: int, headers: Headers) -> None:
        if status >= 200 or status == 101:
            self._gate.recorder.response(self._target, status)
        if not self.scrubber:
            return
        encodings = {value.lower() for name, value in headers if name in _ENCODINGS}
        if encodings - {b"identity", b"chunked", b""}:
            detail = "the server compressed its answer unasked, which could hide a secret"
            raise self._gate.refusal(self._target, Reason.UNINSPECTABLE, detail)
        if b"websocket" in map(bytes.lower, values(headers, b"upgrade")) and status == 101:
            self.scrubber.messages = Messages(websocket_size)
        elif _GRPC_FRAMED.match(b"".join(values(headers, b"content-type"))):
            self.scrubber.messages = Messages(grpc_size)


class Screen:
    def __init__(self, gate: Gate, target: Target, credentials: Sequence[Credential]) -> None:
        self.gate = gate
        self.target = target
        self.sends_secrets = bool(credentials) and target.protocol == "tls"
        self._credentials = credentials

    def refuse_unread(self, error: WireError) -> Refused:
        detail = f"an answer that cannot be read could hide a secret: {error}"
        return self.gate.refusal(self.target, Reason.UNINSPECTABLE, detail)

    def admit(
        self, method: bytes, request_target: bytes, authority: bytes, headers: Headers
    ) -> tuple[Headers, Exchange]:
        """The headers for the server. Raises Refused, having recorded why."""
        gate = self.gate
        raw_path, _, raw_query = request_target.partition(b"?")
        query = unquote(raw_query.decode("latin-1"))
        try:
            if (
                not (_METHOD.fullmatch(method) and _QUERY.fullmatch(raw_query))
                or method == b"CONNECT"
            ):
                raise BadPath("the method or the query is invalid")
            host, port = parse_authority(authority.decode("ascii", "backslashreplace"))
            target = self.target._replace(
                method=method.decode(), path=checked_path(raw_path.decode("latin-1"))
            )
            overrides = list(_overrides(target, headers, query))
        except (BadPath, BadName) as error:
            raise gate.refusal(self.target, Reason.MALFORMED, error) from None
        if host != target.host or port not in (None, target.port):
            raise gate.refusal(target, Reason.HOST_CHANGED, "Host differs from the SNI")
        decision = gate.check_name(target)
        for override in overrides:
            gate.check_name(override)
        if any(credential.is_required for credential in self._credentials):
            if brings_other_credentials(self._credentials, headers, query):
                raise gate.refusal(target, Reason.OTHER_CREDENTIALS)
            headers = [field for field in headers if field[0] != b"cookie"]  # a session is one too
        gate.record(target, decision)
        if not self.sends_secrets:
            return headers, Exchange(gate, target, Scrubber({}))
        headers, swaps = swap_in(self._credentials, _uncompressed(headers))
        return headers, Exchange(gate, target, Scrubber(swaps))


def _overrides(target: Target, headers: Headers, query: str) -> Iterator[Target]:
    """What a server that honours override headers would take the request for."""
    methods, paths = [target.method, *_METHOD_PARAMETER.findall(query)], [target.path]
    for name, value in headers:
        if name.replace(b"_", b"-") in _METHOD_OVERRIDES:
            methods.append(value.decode("latin-1"))
        elif name.replace(b"_", b"-") in _PATH_OVERRIDES:
            paths.append(checked_path(value.partition(b"?")[0].decode("latin-1")))
    if len(methods) + len(paths) > 3:
        raise BadPath("the request has more than one override")
    for method in methods[1:]:
        if not _METHOD.fullmatch(str(method).encode()):
            raise BadPath("an overriding method is invalid")
        yield target._replace(method=str(method).upper())
    yield from (target._replace(path=path) for path in paths[1:])


def _uncompressed(headers: Headers) -> Headers:
    kept = [
        (name, value)
        for name, value in headers
        if name not in _ENCODING_OFFERS and (name != b"te" or value == b"trailers")
    ]
    return [*kept, (b"accept-encoding", b"identity")]
