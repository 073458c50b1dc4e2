"""Puts a request to a service and to a policy, as the relay does, with no network."""

import json
from typing import NamedTuple

from netjail.config.model import Policy, plan_of
from netjail.policy.cases import RequestFacts, decide_request
from netjail.policy.services import ServiceRules, served_by
from netjail.policy.target import Decision, Target
from netjail.services import offline, service_named
from netjail.services.messages import Payload
from netjail.services.service import Action

HOST = "api.example.com"


class Judged(NamedTuple):
    action: Action
    decision: Decision

    @property
    def passes(self) -> bool:
        return self.decision.passes

    def body(self, body, headers=None) -> bytes:
        """What the client gets for this response."""
        body = encoded(body)
        response = offline.response(body, headers or {"content-type": "application/json"})
        return _joined(offline.run(self.action.on_body(response)), body)

    def event(self, data) -> bytes:
        return _joined(offline.run(self.action.on_event(payload(data))), encoded(data))


class Rig:
    """One jail, with one rule: `Rig("mcp", tools=["search"])`."""

    def __init__(self, service: str, **keys) -> None:
        policy = Policy(allow=[{"host": HOST, "service": service, **keys}])
        self.rulebook = plan_of(policy).rulebook
        self.name, self.service = service, service_named(service)()

    def ask(self, method: str, url: str, body=b"", headers=None, **more) -> Judged:
        """Raises Closed or Unreadable as the service does. `more` goes to `offline.request`."""
        usual = {} if isinstance(body, bytes) else {"content-type": "application/json"}
        request = offline.request(method, url, usual | (headers or {}), encoded(body), HOST, **more)
        target = Target("tls", HOST, None, 443, method, request.path)
        action = offline.run(self.service.judge(request, ServiceRules(self.rulebook, target)))
        facts = RequestFacts(target, names_own_host=True, served=served_by(self.name, action))
        return Judged(action, decide_request(self.rulebook, facts)[1])


def encoded(body) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def payload(data) -> Payload:
    return Payload(encoded(data), offline.Given().pace)


def _joined(pieces, unchanged: bytes) -> bytes:
    return unchanged if pieces is None else b"".join(pieces)
