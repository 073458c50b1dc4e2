"""Counts what the jail has sent against each upload budget, for the jail's whole life."""

from collections.abc import Callable
from dataclasses import dataclass

from netjail.policy.cases import over_budget
from netjail.policy.decision import Rulebook, budgets_on
from netjail.policy.rules import Rule
from netjail.policy.target import Decision, Target
from netjail.relay.refusals import Refused


@dataclass(eq=False, slots=True)
class Budget:
    rule: Rule | None  # None for the whole jail's
    limit: int
    sent: int = 0


class Budgets:
    def __init__(self, jails_limit: int | None) -> None:
        self._of_the_jail = [Budget(None, jails_limit)] if jails_limit else []
        self._of_rules: dict[Rule, Budget] = {}

    @property
    def in_use(self) -> list[Budget]:
        return [*self._of_the_jail, *self._of_rules.values()]

    def of(self, rulebook: Rulebook, target: Target) -> list[Budget]:
        """Each one that a connection to this target counts against."""
        return [*self._of_the_jail, *map(self._of_rule, budgets_on(rulebook, target))]

    def _of_rule(self, rule: Rule) -> Budget:
        assert rule.max_upload is not None
        return self._of_rules.setdefault(rule._replace(origin=""), Budget(rule, rule.max_upload))


class Upload:
    """One connection's share in its budgets. It is the `Allowance` of the stream to the server."""

    def __init__(self, cut: Callable[[Decision], object] = lambda _: None) -> None:
        self.budgets: set[Budget] = set()
        self._cut = cut

    def left(self) -> int:
        return min(budget.limit - budget.sent for budget in self.budgets)

    def spend(self, size: int) -> None:
        for budget in self.budgets:
            budget.sent += size

    def overdraw(self) -> None:
        self._cut(self._refusal())

    def fits(self, size: int) -> bool:
        """For a datagram, which goes whole or not at all."""
        return not self.budgets or max(1, size) <= self.left()

    def require(self, size: int, target: Target) -> None:
        if not self.fits(size):
            raise Refused(target, self._refusal())

    def _refusal(self) -> Decision:
        tightest = min(self.budgets, key=lambda budget: budget.limit - budget.sent)
        return over_budget(tightest.rule, tightest.limit)
