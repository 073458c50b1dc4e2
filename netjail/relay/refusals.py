"""What ends in a refusal, and the one place where the relay's decisions are put on record.

A failure gets its reason code here. Every other code comes from `policy`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from netjail.audit.explain import explain
from netjail.audit.recorder import Recorder, decision_event
from netjail.net.errors import Outage, OverLimit, SlowHandshake
from netjail.policy.decision import Rulebook, is_ignored
from netjail.policy.names import BadName
from netjail.policy.paths import BadPath
from netjail.policy.proxy import Proxy
from netjail.policy.target import Decision, Reason, Target, block
from netjail.relay.grant import Grant
from netjail.wire import WireError
from netjail.wire.http import Answer

_STATUSES = {Reason.MALFORMED: 400, Reason.PROXY_DOWN: 502}


class Refused(Exception):
    """Something will not go out. Raising this records nothing: see `DecisionLog`."""

    def __init__(self, target: Target, decision: Decision) -> None:
        self.target = target
        self.decision = decision
        self.is_recorded = False
        self.answer: Answer | None = None  # a handler's own, in place of netjail's usual one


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


class DecisionLog:
    def __init__(self, recorder: Recorder, rulebook: Callable[[], Rulebook]) -> None:
        self.recorder = recorder
        self._rulebook = rulebook

    def passed(self, target: Target, decision: Decision, proxy: Proxy | None = None) -> None:
        """Call before anything goes out. Raises OverLimit if the log could not take the line.

        A file has the line when this returns. For a pipe that is full, it waits in a bounded queue.
        """
        self._write(target, decision, proxy=proxy and str(proxy))
        self._require_log()

    def dialling(self, grant: Grant) -> None:
        """Like `passed`, for a server that is dialled before its client is heard."""
        self.recorder.dial(grant.target, grant.decision)
        self._require_log()

    def never_connected(self, grant: Grant, began: float, error: str | None) -> None:
        """The client's `connect` fails, so the lines that it would have got are written here."""
        self._write(grant.target, grant.decision, proxy=grant.proxy and str(grant.proxy))
        duration = round(time.monotonic() - began, 3)
        self.recorder.close(
            grant.target, grant.decision, sent=0, received=0, duration=duration, error=error
        )

    def outage(self, lookup: Target, decision: Decision, outage: Outage) -> None:
        """Repeats the lookup's line with the error, and with a count of 0 so that totals hold."""
        self._write(lookup, decision, count=0, error=str(outage))

    def refused(self, refusal: Refused, count: int = 1) -> None:
        """Once for each refusal, however many handlers it passes on its way up."""
        if not refusal.is_recorded:
            refusal.is_recorded = True
            self._write(refusal.target, refusal.decision, count)

    def failed(self, failure: Exception, target: Target) -> Refused:
        refusal = refusal_for(failure, target)
        self.refused(refusal)
        return refusal

    @contextmanager
    def refusals(self, target: Callable[[], Target]) -> Iterator[None]:
        """Records a refusal, or a failure as a refusal of `target()`, and raises it as Refused."""
        try:
            yield
        except ENDS_IN_A_REFUSAL as failure:
            raise self.failed(failure, target()) from None

    def as_text(self, refusal: Refused) -> str:
        event = decision_event(refusal.target, refusal.decision)
        return f"netjail: {explain(event, self._rulebook())}"

    def as_http(self, refusal: Refused) -> Answer:
        """What tells the program."""
        status = _STATUSES.get(refusal.decision.reason, 403)
        return refusal.answer or Answer.of_text(status, f"{self.as_text(refusal)}\n")

    def _require_log(self) -> None:
        if self.recorder.has_failed:
            raise OverLimit("the log cannot be written")

    def _write(self, target: Target, decision: Decision, count: int = 1, **details: object) -> None:
        ignored = not decision.is_by_rule and is_ignored(self._rulebook(), target)
        self.recorder.decision(target, decision, count, ignored=ignored, **details)
