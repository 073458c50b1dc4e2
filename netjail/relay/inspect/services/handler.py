"""The handler that has a request read by its rule's service, and then judged by what it needs."""

import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from netjail.net.memory import Room, map_large_blocks
from netjail.policy.decision import services_on
from netjail.policy.services import ServiceRules, closed, served_by
from netjail.policy.target import Decision, Reason, Target
from netjail.relay.grant import CheckedRequest
from netjail.relay.http.exchange import Exchange, Handler
from netjail.relay.inspect.services.own_requests import Connect, fetch
from netjail.relay.inspect.services.responses import Reading, Responses
from netjail.relay.inspect.services.websocket import JudgedWebSocket
from netjail.relay.refusals import Refused, Uninspectable
from netjail.relay.tcp.carrier import Carrier
from netjail.services import service_named
from netjail.services.messages import Payload, Request
from netjail.services.reading import TooLarge, Unreadable
from netjail.services.service import Action, Closed, Service
from netjail.text import printable
from netjail.wire import WireError
from netjail.wire.http import Answer, Headers, values, without

_MAX_DETAIL_LENGTH = 500
# With any of these the response could be a part, or stand for a copy that was never rewritten.
_CONDITIONS = ("range", "if-range", "if-none-match", "if-modified-since")
_FOR_OWN_REQUESTS = (b"authorization", b"user-agent")
_FOR_ONE_HOP = {b"", b"close", b"keep-alive", b"upgrade", b"te", b"http2-settings"}
_PLAIN_NAME = re.compile(rb"[a-z0-9_-]+")
_ABOUT_THE_BODY = (b"content-", b"transfer-encoding")

ErrorForm = Callable[[str], Answer]


def start_services(names: Iterable[str]) -> dict[str, Service]:
    """For one jail, before its command starts."""
    map_large_blocks()
    return {name: service_named(name)() for name in names}


class Services(Handler):
    def __init__(self, services: Mapping[str, Service], carrier: Carrier, connect: Connect) -> None:
        self._services = services
        self._carrier = carrier
        self._connect = connect
        if services_on(carrier.admission.rulebook, carrier.target):
            self.refuse_unread = _could_pass_unchanged

    def on_request(self, exchange: Exchange) -> Awaitable[None] | None:
        rules = ServiceRules(self._carrier.admission.rulebook, exchange.destination)
        if conflict := rules.conflict():
            raise Refused(exchange.destination, conflict)
        if not rules.names:
            return None
        (name,) = rules.names
        return _Trial(name, self._services[name], exchange, self._carrier).run(rules, self._connect)


class _Trial:
    """One request before its service."""

    def __init__(self, name: str, service: Service, exchange: Exchange, carrier: Carrier) -> None:
        assert exchange.checked is not None
        self._name, self._service, self._exchange = name, service, exchange
        self._facts = exchange.checked.facts
        self._admission, self._poller = carrier.admission, carrier.client.poller

    async def run(self, rules: ServiceRules, connect: Connect) -> None:
        exchange = self._exchange
        try:
            with Room(self._poller.memory.bodies) as of_no_body:
                request = self._request(exchange.room or of_no_body, connect)
                await self._judge(request, rules)
        except Refused as refusal:
            # git and most SDKs read no answer until they have sent all.
            if refusal.decision.reason is not Reason.LIMIT:
                del request
                refusal.__traceback__ = refusal.__context__ = None  # they hold what was read
                await exchange.discard_body()
            raise

    def _request(self, room: Room, connect: Connect) -> Request:
        exchange, target = self._exchange, self._facts.target
        headers = [field for field in exchange.headers if not field[0].startswith(b":")]
        reading = Reading(exchange.start, room, self._poller.turns)
        own = [field for field in headers if field[0] in _FOR_OWN_REQUESTS]
        return Request(
            str(target.method),
            str(target.host),
            exchange.target.decode("latin-1"),
            headers,
            reading,
            partial(fetch, connect, self._check_own_request, reading, own),
            time.time(),
        )

    async def _judge(self, request: Request, rules: ServiceRules) -> None:
        exchange, usual_form = self._exchange, partial(self._service.error, request)
        with self._refusing(usual_form):
            _require_one_reading(request.headers)
            action = await self._service.judge(request, rules)
        with self._refusing(action.error or usual_form, action.text):
            checked = self._check(action)
            if not (request.was_read or action.passes_unread_body) and await exchange.start(1):
                raise Closed(action.text, "it has a body that nothing would read; send none")
            if upgrades := values(exchange.headers, b"upgrade"):
                if not action.on_message or [x.lower() for x in upgrades] != [b"websocket"]:
                    raise Closed(action.text, "no upgrade is open here; use plain requests")
                judge = partial(self._judge_message, action.on_message, usual_form)
                exchange.switched = JudgedWebSocket(judge, partial(self._refusing, usual_form))
        exchange.checked = checked
        exchange.headers = _with_changes(exchange.headers, action)
        if action.on_head or action.on_body or action.on_event:
            # Not this object, which would keep the request for as long as the response streams.
            refusing = partial(_as_uninspectable, self._name, action.text)
            exchange.reader = Responses(action, self._poller.turns, refusing, exchange.destination)

    async def _judge_message(
        self, read: Callable[[Payload], Awaitable[Action]], usual_form: ErrorForm, message: Payload
    ) -> None:
        with self._refusing(usual_form):
            action = await read(message)
        await self._admission.log.recorder.until_room()
        with self._refusing(action.error or usual_form, action.text):
            checked = self._check(action)
            if action.text:  # a stream of audio would fill the log
                self._admission.admit_request(checked)

    def _check_own_request(self, target: Target) -> None:
        """No service judges it, so it must not go where another one would."""
        for rule in services_on(self._admission.rulebook, target):
            if rule.service != self._name:
                why = f"{self._name} would have to ask it; give each service its own paths"
                raise Refused(target, closed(str(rule.service), why))

    def _check(self, action: Action) -> CheckedRequest:
        served = served_by(self._name, action)
        return self._admission.check_request(self._facts._replace(served=served))

    @contextmanager
    def _refusing(self, form: ErrorForm, action: str = "") -> Iterator[None]:
        """Records a refusal, and gives it the API's form of error."""
        target, log = self._facts.target, self._admission.log
        try:
            with log.refusals(lambda: target):
                try:
                    yield
                except Closed as error:
                    form = error.error or form
                    raise Refused(target, _decision_for(error, self._name, error.action)) from None
                except (Unreadable, RecursionError) as error:
                    raise Refused(target, _decision_for(error, self._name, action)) from None
        except Refused as refusal:
            refusal.answer = form(log.as_text(refusal))
            raise


def _require_one_reading(headers: Headers) -> None:
    """A gateway drops what Connection names, and either drops a name with _ or reads that as -."""
    named = b",".join(values(headers, b"connection")).lower().split(b",")
    if not _FOR_ONE_HOP.issuperset(map(bytes.strip, named)):
        raise Unreadable("Connection names a header that the server may not get; leave it out")
    if not all(_PLAIN_NAME.fullmatch(name) for name, _ in headers):  # CGI reads any sign as -
        raise Unreadable("a header's name holds a sign other than - and _; spell it with -")
    if any(b"_" in x and x.replace(b"_", b"-").startswith(_ABOUT_THE_BODY) for x, _ in headers):
        raise Unreadable("a header about the body has _ in its name; spell it with -")


def _decision_for(error: Exception, service: str, action: str) -> Decision:
    if isinstance(error, RecursionError):  # the reader can go deeper than a service's own walk
        error = Unreadable("the body is nested too deeply; flatten it")
    reason = Reason.SERVICE if isinstance(error, Closed) else Reason.MALFORMED
    reason = Reason.LIMIT if isinstance(error, TooLarge) else reason
    return closed(service, printable(str(error)[:_MAX_DETAIL_LENGTH]), action, reason)


def _as_uninspectable(service: str, action: str, error: Exception) -> Decision:
    if isinstance(error, Closed):
        return _decision_for(error, service, action)
    cause = printable(str(error).partition(";")[0][:_MAX_DETAIL_LENGTH])  # the fix is a sender's
    return closed(service, f"the answer cannot be read: {cause}", action, Reason.UNINSPECTABLE)


def _with_changes(headers: Headers, action: Action) -> Headers:
    changes: dict[str, str | None] = {"sec-websocket-extensions": None}
    if action.on_body or action.on_event:
        changes |= dict.fromkeys(_CONDITIONS)
        changes["accept-encoding"] = "identity" if action.on_event else "gzip"
    changes |= {name.lower(): value for name, value in action.headers.items()}
    given = [(name.encode(), x.encode("latin-1")) for name, x in changes.items() if x is not None]
    if not all(value.decode("latin-1").isprintable() for _, value in given):
        raise WireError("a header would hold a control character")
    return [*without(headers, *map(str.encode, changes)), *given]


def _could_pass_unchanged(error: WireError) -> Exception:
    return Uninspectable(f"its service must be able to read each answer: {error}")
