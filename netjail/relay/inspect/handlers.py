"""The handlers of an inspected connection: the rules, the record, and then the secrets."""

import re
from collections.abc import Awaitable, Iterator, Sequence
from urllib.parse import unquote

from netjail.policy.cases import RequestFacts
from netjail.policy.names import parse_authority
from netjail.policy.paths import BadPath, checked_path
from netjail.policy.target import Target
from netjail.relay.admission import Admission
from netjail.relay.http.exchange import Exchange, Handler
from netjail.relay.inspect.scrubber import Escaped, Messages, Scrubber, grpc_size, websocket_size
from netjail.relay.refusals import Uninspectable, refusal_for
from netjail.relay.vault import Credential, brings_other_credentials, swap_in
from netjail.wire import WireError
from netjail.wire.http import Headers, values, without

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


def handlers_for(
    admission: Admission, target: Target, credentials: Sequence[Credential], *judging: Handler
) -> list[Handler]:
    """`credentials` are those that the policy names this connection's host for.

    Those in `judging` go after the rules. Each then sees no request that they refuse and no real
    secret, and what it refuses is never logged as allowed.
    """
    handlers = [Rules(admission, credentials), *judging, Record(admission)]
    if any(each.is_required for each in credentials):
        handlers.append(NoSessions())
    if credentials and target.protocol == "tls":
        handlers.append(Secrets(credentials))
    return handlers


class Rules(Handler):
    def __init__(self, admission: Admission, credentials: Sequence[Credential]) -> None:
        self._admission = admission
        self._credentials = credentials
        self._requires_own_secret = any(each.is_required for each in credentials)

    def on_request(self, exchange: Exchange) -> None:
        facts = self._facts_of(exchange)
        exchange.destination = facts.target
        exchange.checked = self._admission.check_request(facts)

    def on_trailer(self, name: bytes) -> None:
        """Some servers merge trailers into the head, which was judged without them."""
        if name.replace(b"_", b"-") in (*_METHOD_OVERRIDES, *_PATH_OVERRIDES):
            raise WireError("a trailer overrides the method or the path; send it as a header")

    def _facts_of(self, exchange: Exchange) -> RequestFacts:
        method, headers = exchange.method, exchange.headers
        raw_path, _, raw_query = exchange.target.partition(b"?")
        if method == b"CONNECT" or not (_METHOD.fullmatch(method) and _QUERY.fullmatch(raw_query)):
            raise BadPath("the method or the query is invalid")
        query = unquote(raw_query.decode("latin-1"))
        host, port = parse_authority(exchange.authority.decode("ascii", "backslashreplace"))
        path = checked_path(raw_path.decode("latin-1"))
        target = exchange.destination._replace(method=method.decode(), path=path)
        return RequestFacts(
            target,
            names_own_host=host == target.host and port in (None, target.port),
            overrides=list(_overrides(target, headers, query)),
            has_other_credentials=self._requires_own_secret
            and brings_other_credentials(self._credentials, headers, query),
        )


class Record(Handler):
    """Admits the request by the rules of this moment, since a handler may have waited."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._recorder = admission.log.recorder

    def on_request(self, exchange: Exchange) -> Awaitable[None] | None:
        if not self._recorder.has_room:
            return self._once_the_log_has_room(exchange)
        self._admit(exchange)
        return None

    def on_response(self, exchange: Exchange, status: int, headers: Headers) -> None:
        if status:  # HTTP/2 leaves one that is no number to the client
            self._recorder.response(exchange.destination, status)

    async def _once_the_log_has_room(self, exchange: Exchange) -> None:
        await self._recorder.until_room()
        self._admit(exchange)

    def _admit(self, exchange: Exchange) -> None:
        assert exchange.checked is not None
        self._admission.admit_request(exchange.checked)


class NoSessions(Handler):
    """Where the policy requires its own secret. A session is a credential too."""

    def on_request(self, exchange: Exchange) -> None:
        exchange.headers = without(exchange.headers, b"cookie")

    def on_trailer(self, name: bytes) -> None:
        if name == b"cookie" or brings_other_credentials([], [(name, b"any")], query=""):
            raise WireError("a trailer is named like a credential; send it as a header")


class Secrets(Handler):
    """Puts the real values into a request, and takes any echo of them out of its response."""

    def __init__(self, credentials: Sequence[Credential]) -> None:
        self._credentials = credentials
        self._usual = swap_in(credentials, [])[1]
        self._escaped = Escaped(self._usual)
        self.refuse_unread = _could_hide_a_secret

    def on_request(self, exchange: Exchange) -> None:
        exchange.headers, swaps = swap_in(self._credentials, _uncompressed(exchange.headers))
        # Basic credentials add a form, which covers the secret's first and last characters too.
        exchange.filter = Scrubber(swaps, self._escaped if swaps == self._usual else Escaped(swaps))

    def on_response(self, exchange: Exchange, status: int, headers: Headers) -> None:
        assert isinstance(exchange.filter, Scrubber)
        encodings = {value.lower() for name, value in headers if name in _ENCODINGS}
        if encodings - {b"identity", b"chunked", b""}:
            detail = "the server compressed its answer unasked, which could hide a secret"
            raise refusal_for(Uninspectable(detail), exchange.destination)
        if b"websocket" in map(bytes.lower, values(headers, b"upgrade")) and status == 101:
            exchange.filter.messages = Messages(websocket_size)
        elif _GRPC_FRAMED.match(b"".join(values(headers, b"content-type"))):
            exchange.filter.messages = Messages(grpc_size)


def _could_hide_a_secret(error: WireError) -> Exception:
    return Uninspectable(f"an answer that cannot be read could hide a secret: {error}")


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
