"""The open flows, TCP and UDP alike. It counts each, judges it again, and logs its end."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from netjail.net.tcp_stream import TcpStream
from netjail.policy.cases import decide_after_change, over_budget
from netjail.policy.decision import Rulebook, budgets_on
from netjail.policy.rules import Rule
from netjail.policy.target import Target
from netjail.relay.grant import Grant
from netjail.relay.refusals import DecisionLog, Refused


@dataclass(eq=False, slots=True)
class Budget:
    """It lasts for the jail's whole life."""

    rule: Rule | None  # None for the whole jail's
    limit: int
    sent: int = 0


class Transport(Protocol):
    """What moves a flow's bytes."""

    @property
    def sent(self) -> int: ...

    @property
    def received(self) -> int: ...

    def cut(self, refusal: Refused) -> bool:
        """Record the refusal, and pass nothing more. Returns False if it has ended already."""


class Account:
    """One open flow. It is also the `Allowance` of the stream to its server."""

    def __init__(self, ledger: "Ledger", grant: Grant) -> None:
        self.decision = grant.decision
        self.target = grant.target  # gains the address that was dialled
        self.began = time.monotonic()
        self.objection: Callable[[Target], Refused | None] | None = None  # asked at each change
        self._ledger = ledger
        self._other_names: list[Target] = []
        self._budgets: set[Budget] = set()
        self._stream: TcpStream | None = None

    def also_reaches(self, target: Target) -> None:
        """A name that the flow has given beside its own. It is judged and counted like that."""
        self._other_names.append(target)
        self.count_against(target)

    def count_against(self, target: Target) -> None:
        """A flow never loses a budget."""
        self._budgets.update(self._ledger.budgets_of(target))
        if self._stream and self._budgets:  # without one, the stream's fast path asks nobody
            self._stream.allowance = self

    def dialled(self, target: Target, stream: TcpStream | None = None) -> None:
        self.target, self._stream = target, stream
        self.count_against(target)

    def judge_again(self, before: Rulebook, now: Rulebook) -> Refused | None:
        for target in (self.target, *self._other_names):
            if decision := decide_after_change(before, now, target):
                return Refused(target, decision)
            self.count_against(target)
        return self.objection(self.target) if self.objection else None

    # ---- Budgets ----

    def left(self) -> int:
        return min(budget.limit - budget.sent for budget in self._budgets)

    def spend(self, size: int) -> None:
        for budget in self._budgets:
            budget.sent += size

    def overdraw(self) -> None:
        self._ledger.cut(self, self._over_budget())

    def fits(self, size: int) -> bool:
        """For a datagram, which goes whole or not at all."""
        return not self._budgets or max(1, size) <= self.left()

    def require(self, size: int) -> None:
        if not self.fits(size):
            raise self._over_budget()

    def _over_budget(self) -> Refused:
        tightest = min(self._budgets, key=lambda budget: budget.limit - budget.sent)
        return Refused(self.target, over_budget(tightest.rule, tightest.limit))


class Ledger:
    def __init__(self, log: DecisionLog, rulebook: Callable[[], Rulebook]) -> None:
        self._recorder = log.recorder
        self._rulebook = rulebook
        self._open: dict[Account, Transport] = {}
        self._jails_budget = [Budget(None, limit)] if (limit := rulebook().max_upload) else []
        self._rules_budgets: dict[Rule, Budget] = {}

    @property
    def sent(self) -> int:
        return self._recorder.sent + sum(each.sent for each in self._open.values())

    @property
    def received(self) -> int:
        return self._recorder.received + sum(each.received for each in self._open.values())

    @property
    def budgets(self) -> list[Budget]:
        return [*self._jails_budget, *self._rules_budgets.values()]

    def budgets_of(self, target: Target) -> list[Budget]:
        return [*self._jails_budget, *map(self._budget_of, budgets_on(self._rulebook(), target))]

    def open(self, grant: Grant, transport: Transport) -> Account:
        self._open[account := Account(self, grant)] = transport
        return account

    def close(self, account: Account, error: str | None) -> None:
        transport = self._open.pop(account)
        self._recorder.close(
            account.target,
            account.decision,
            sent=transport.sent,
            received=transport.received,
            duration=round(time.monotonic() - account.began, 3),
            error=error,
        )

    def cut(self, account: Account, refusal: Refused) -> bool:
        return account in self._open and self._open[account].cut(refusal)

    def follow_change(self, before: Rulebook) -> int:
        """Cuts the flows that the rules no longer allow, and returns how many."""
        judged = [(each, each.judge_again(before, self._rulebook())) for each in self._open]
        return sum(self.cut(account, refusal) for account, refusal in judged if refusal)

    def _budget_of(self, rule: Rule) -> Budget:
        assert rule.max_upload is not None
        key = rule._replace(origin="")
        return self._rules_budgets.setdefault(key, Budget(rule, rule.max_upload))
