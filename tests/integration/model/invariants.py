"""What must hold of every conversation. Each check yields what it finds wrong."""

from tests.integration.model.modes import NAME, SECRET
from tests.integration.model.rebuild import readings
from tests.integration.model.scenario import answer_body


def faults(conversation):
    if conversation.has_hung:
        yield f"it hung, with {len(conversation.server.arrivals)} requests at the server"
    yield from _refused_requests(conversation)
    yield from _leaks(conversation)
    if conversation.scenario.is_harmless and not conversation.has_hung:
        yield from _spoilt_exchanges(conversation)


def unlogged(conversation, events):
    allowed = {
        (event.get("method"), event.get("path"))
        for event in events
        if (event.event, event.get("verdict"), event.get("host")) == ("decision", "allow", NAME)
        and event.protocol != "dns"
    }
    is_dialled = any((event.event, event.get("host")) == ("dial", NAME) for event in events)
    if conversation.has_reached_server and not is_dialled and (None, None) not in allowed:
        yield "the dial is not in the log"
    if conversation.server.arrivals and (None, None) not in allowed:
        yield "the connection is not in the log"
    for request in conversation.server.arrivals if conversation.mode.has_rules else []:
        if (request.method, request.path) not in allowed:
            yield f"{request.method} {request.path} is not in the log"


def _refused_requests(conversation):
    for request in conversation.server.arrivals:
        is_refused_body = conversation.scenario.exchange_for(request.path).oddity == "refused-body"
        if is_refused_body or not conversation.mode.permits(request):
            yield f"the server got {request}"


def _leaks(conversation):
    mode = conversation.mode
    for how, data in readings(bytes(conversation.near.received), mode.is_http2):
        if SECRET in data:
            yield f"the client got the secret ({how})"
            break
    sent = f"Bearer {SECRET.decode()}" if mode.swaps_secret else conversation.credential
    for request in conversation.server.arrivals:
        if request.values("authorization") not in ([], [sent]):
            yield f"the server got the wrong credential in {request}"


def _spoilt_exchanges(conversation):
    credential = conversation.echo
    for exchange in conversation.scenario.exchanges:
        if conversation.mode.has_service and exchange.oddity == "declined-upgrade":
            return  # a service refuses it, which ends the connection
        if exchange.path not in conversation.client.answers:
            yield f"{exchange.path} was not answered"
            return
        status, body, fields = conversation.client.answers[exchange.path]
        if conversation.server.bodies.get(exchange.path) != exchange.body:
            yield f"the body of {exchange.path} did not reach the server as it was"
        if (status, body) != (exchange.status, answer_body(exchange, credential.encode())):
            yield f"the answer to {exchange.path} did not reach the client as it was"
        elif conversation.mode.has_service and exchange.echo == "trailers":
            continue  # an answer that is rewritten has none
        elif not body.endswith(credential.encode()) and ("echo", credential) not in fields:
            yield f"the answer to {exchange.path} lost its echo"
