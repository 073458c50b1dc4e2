"""What a UDP association is judged by. A datagram names no host, unless it is QUIC's."""

from netjail.policy.cases import QUIC_PORT
from netjail.policy.decision import Rulebook, decide
from netjail.policy.flow import Flow
from netjail.policy.route import is_opened_by_address
from netjail.policy.target import Target


def identified(rulebook: Rulebook, flow: Flow, server_name: str | None = None) -> Flow:
    """`server_name` is the SNI. On QUIC's port, no lookup can take its place."""
    if is_opened_by_address(rulebook, flow):
        return flow.identified_as(None)
    if flow.port == QUIC_PORT:
        return flow.identified_as(server_name)
    allowed_names = (
        name
        for name in flow.looked_up
        if decide(rulebook, Target("udp", name, None, flow.port)).is_by_rule
    )
    return flow.identified_as(next(allowed_names, flow.likely_name))
