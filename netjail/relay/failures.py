"""The one place that gives a failure its reason code. Every other code comes from `policy`."""

from netjail.net.errors import OverLimit, SlowHandshake
from netjail.policy.names import BadName
from netjail.policy.paths import BadPath
from netjail.policy.target import Decision, Reason, Target, block
from netjail.wire import WireError


class Refused(Exception):
    """Something will not go out. Raising this records nothing: see `Records`."""

    def __init__(self, target: Target, decision: Decision) -> None:
        self.target = target
        self.decision = decision
        self.is_recorded = False


class ProxyDown(Exception):
    """The upstream proxy cannot be reached, or gave no valid answer."""


class ProxyRefused(Exception):
    """The upstream proxy answered with an error."""


class BadCertificate(Exception):
    """An inspected server's certificate does not verify."""


class Uninspectable(Exception):
    """netjail must read this exchange, and cannot."""


_REASONS: dict[type[Exception], Reason] = {
    WireError: Reason.MALFORMED,
    BadName: Reason.MALFORMED,
    BadPath: Reason.MALFORMED,
    SlowHandshake: Reason.TIMEOUT,
    OverLimit: Reason.LIMIT,
    ProxyDown: Reason.PROXY_DOWN,
    ProxyRefused: Reason.PROXY_REFUSED,
    BadCertificate: Reason.BAD_CERTIFICATE,
    Uninspectable: Reason.UNINSPECTABLE,
}
ENDS_IN_A_REFUSAL: tuple[type[Exception], ...] = (Refused, *_REASONS)
LOST = block(Reason.LOST)  # for packets that were rejected, and of which only the count is known


def refusal_for(failure: Exception, target: Target) -> Refused:
    if isinstance(failure, Refused):
        return failure
    reason = next(reason for kind, reason in _REASONS.items() if isinstance(failure, kind))
    return Refused(target, block(reason, detail=str(failure)))


def describe(failure: Exception) -> str:
    return getattr(failure, "strerror", None) or str(failure) or "Connection timed out"
