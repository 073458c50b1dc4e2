"""Keeps a flow waiting while the user is asked about it. Only an answer adds to what may pass.

An answer for the whole run is a change of the rules. An answer for once is a fact of those flows
that were waiting for it. Only so many questions are open at once, and the rest wait their turn.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from netjail.audit.events import Event
from netjail.audit.recorder import Recorder
from netjail.net.time_limits import Countdown
from netjail.policy.asking import question_about, rule_to_ask_about
from netjail.policy.decision import Rulebook, decide
from netjail.policy.flow import Flow
from netjail.policy.index import RuleIndex
from netjail.policy.rules import Rule
from netjail.policy.target import NO_ANSWER, Answer, Target

MAX_OPEN = 16
MAX_QUESTIONS = 1000  # in a jail's life, since each leaves a rule or a refusal behind


@dataclass(slots=True)
class Question:
    number: int
    rule: Rule
    target: Target  # of the first flow that waited for it
    event: Event
    answer: asyncio.Future[Answer]
    timer: Countdown


class Questions:
    def __init__(self, recorder: Recorder, rulebook: Callable[[], Rulebook]) -> None:
        self._recorder = recorder
        self._rulebook = rulebook
        self._open: dict[Rule, Question] = {}
        self._queued: dict[Rule, tuple[Target, asyncio.Future[Answer]]] = {}
        self._unanswered: dict[Rule, Answer] = {}
        self._number = 0
        self._count = 0  # those that wait, and those that have left something behind
        self._is_over = False

    @property
    def open(self) -> list[Question]:
        return list(self._open.values())

    async def ask(self, flow: Flow) -> Flow:
        """The flow with its answer. It comes back at once if there is nothing to ask."""
        if (rule := question_about(self._rulebook(), flow)) is None:
            return flow
        if rule not in self._open and rule not in self._queued:
            if refusal := self._why_not_to_ask(rule):
                return flow.answered(refusal)
            self._count += 1
            self._queued[rule] = flow.target, asyncio.get_running_loop().create_future()
            self._open_queued()
        answer = self._open[rule].answer if rule in self._open else self._queued[rule][1]
        return flow.answered(await asyncio.shield(answer))

    def find(self, number: int) -> Question:
        for question in self._open.values():
            if question.number == number:
                return question
        raise ValueError("that question is no longer open; allow the host with: netjail allow")

    def allow_once(self, question: Question) -> None:
        self._count -= 1
        self._settle(question, "once", Answer(RuleIndex([question.rule]), "allowed once"))

    def refuse(self, question: Question) -> None:
        """With no deny rule, which for an address would shut out the allowed names at it too."""
        self._give_up(question.rule, "the answer to the question was no", word="deny")

    def review(self) -> None:
        """Call when the rules have changed."""
        rulebook = self._rulebook()
        for rule, (target, answer) in tuple(self._queued.items()):
            if _has_a_rule(rulebook, target) and rule_to_ask_about(rulebook, target) is None:
                del self._queued[rule]
                self._count -= 1
                answer.set_result(NO_ANSWER)
        for question in self.open:
            if rule_to_ask_about(rulebook, question.target) is None:
                is_allowed = any(
                    decide(rulebook, question.target._replace(protocol=protocol)).passes
                    for protocol in ("tls", "http")
                )
                self._settle(question, "allow" if is_allowed else "deny", NO_ANSWER)

    def close(self) -> None:
        self._is_over, why = True, "the jail ended before the question was answered"
        while self._queued:
            self._queued.popitem()[1][1].set_result(Answer(detail=why))
        for question in self.open:
            self._give_up(question.rule, why)

    def _why_not_to_ask(self, rule: Rule) -> Answer | None:
        if rule in self._unanswered:
            return self._unanswered[rule]
        if self._is_over:
            return Answer(detail="not asked, since the jail has ended")
        if self._count >= MAX_QUESTIONS:
            return Answer(
                detail=f"not asked, since a jail asks {MAX_QUESTIONS:,} questions at most"
            )
        return None

    def _open_queued(self) -> None:
        while self._queued and len(self._open) < MAX_OPEN:
            rule = next(iter(self._queued))
            target, answer = self._queued.pop(rule)
            self._number += 1
            event = self._recorder.question(
                self._number, target, rule, self._rulebook().ask_seconds
            )
            self._open[rule] = Question(
                self._number, rule, target, event, answer, self._timer(rule)
            )

    def _timer(self, rule: Rule) -> Countdown:
        seconds = self._rulebook().ask_seconds
        why = f"the question was not answered in {seconds} s"
        return Countdown(seconds, partial(self._give_up, rule, why))

    def _give_up(self, rule: Rule, why: str, word: str = "none") -> None:
        self._unanswered[rule] = Answer(detail=why)
        self._settle(self._open[rule], word, self._unanswered[rule])

    def _settle(self, question: Question, word: str, answer: Answer) -> None:
        del self._open[question.rule]
        question.timer.cancel()
        self._recorder.answer(question.number, question.rule, word)
        question.answer.set_result(answer)
        if word != "none":  # whoever answers takes them in turn, and may only now see the next
            for later in self._open.values():
                if later.number > question.number:
                    later.timer.cancel()
                    later.timer = self._timer(later.rule)
        self._open_queued()


def _has_a_rule(rulebook: Rulebook, target: Target) -> bool:
    """Far quicker than a decision, which each of a thousand answers would need for all the rest."""
    lists = rulebook.allow, rulebook.deny
    return any(any(rules.matching(target.host, target.address)) for rules in lists)
