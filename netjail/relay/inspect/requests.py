"""Has each request of one connection admitted, and looks after the secrets in it and its answer."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from netjail.audit.recorder import Recorder
from netjail.policy.cases import RequestFacts
from netjail.policy.names import parse_authority
from netjail.policy.paths import BadPath, checked_path
from netjail.policy.target import Target
from netjail.relay.carry import Carrier
from netjail.relay.failures import Uninspectable, refusal_for
from netjail.relay.inspect.scrubber import Messages, Scrubber, grpc_size, websocket_size
from netjail.relay.vault import Credential, brings_other_credentials, swap_in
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

    def __init__(self, recorder: Recorder, target: Target, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self._recorder = recorder
        self._target = target

    def on_response(self, status: int, headers: Headers) -> None:
        """Raises Refused if the answer must not reach the client."""
        if status >= 200 or status == 101:
            self._recorder.response(self._target, status)
        if not self.scrubber:
            return
        encodings = {value.lower() for name, value in headers if name in _ENCODINGS}
        if encodings - {b"identity", b"chunked", b""}:
            detail = "the server compressed its answer unasked, which could hide a secret"
            raise refusal_for(Uninspectable(detail), self._target)
        if b"websocket" in map(bytes.lower, values(headers, b"upgrade")) and status == 101:
            self.scrubber.messages = Messages(websocket_size)
        elif _GRPC_FRAMED.match(b"".join(values(headers, b"content-type"))):
            self.scrubber.messages = Messages(grpc_size)


class RequestChecker:
    def __init__(self, carrier: Carrier, credentials: Sequence[Credential]) -> None:
        """`credentials` are those that the policy names this connection's host for."""
        self.target = carrier.target
        self.records = carrier.admission.records
        self.sends_secrets = bool(credentials) and self.target.protocol == "tls"
        self._admission = carrier.admission
        self._credentials = credentials
        self._requires_own_secret = any(each.is_required for each in credentials)

    def admit(
        self, method: bytes, request_target: bytes, authority: bytes, headers: Headers
    ) -> tuple[Headers, Exchange]:
        """The headers for the server. Raises Refused, or a failure, if nothing may go out."""
        request = self._facts(method, request_target, authority, headers)
        self._admission.admit_request(request)
        if self._requires_own_secret:
            headers = [field for field in headers if field[0] != b"cookie"]  # a session is one too
        swaps: dict[bytes, bytes] = {}
        if self.sends_secrets:
            headers, swaps = swap_in(self._credentials, _uncompressed(headers))
        return headers, Exchange(self.records.recorder, request.target, Scrubber(swaps))

    def check_trailer(self, name: bytes) -> None:
        """Some servers merge trailers into the head, which was judged without them."""
        if name.replace(b"_", b"-") in (*_METHOD_OVERRIDES, *_PATH_OVERRIDES):
            raise WireError("a trailer overrides the method or the path; send it as a header")
        if self._requires_own_secret and (
            name == b"cookie" or brings_other_credentials([], [(name, b"any")], query="")
        ):
            raise WireError("a trailer is named like a credential; send it as a header")

    def _facts(
        self, method: bytes, request_target: bytes, authority: bytes, headers: Headers
    ) -> RequestFacts:
        raw_path, _, raw_query = request_target.partition(b"?")
        if method == b"CONNECT" or not (_METHOD.fullmatch(method) and _QUERY.fullmatch(raw_query)):
            raise BadPath("the method or the query is invalid")
        query = unquote(raw_query.decode("latin-1"))
        host, port = parse_authority(authority.decode("ascii", "backslashreplace"))
        path = checked_path(raw_path.decode("latin-1"))
        target = self.target._replace(method=method.decode(), path=path)
        return RequestFacts(
            target,
            names_own_host=host == target.host and port in (None, target.port),
            overrides=list(_overrides(target, headers, query)),
            has_other_credentials=self._requires_own_secret
            and brings_other_credentials(self._credentials, headers, query),
        )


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
