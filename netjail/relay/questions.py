"""Keeps a flow waiting while the user is asked about it. Only an answer adds to what may pass.

An answer for the whole run is a change of the rules. An answer for once is a fact of those flows
that were waiting for it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from netjail.audit.events import Event
from netjail.audit.recorder import Recorder
from netjail.policy.asking import question_about, rule_to_ask_about
from netjail.policy.decision import Rulebook, decide
from netjail.policy.flow import Flow
from netjail.policy.index import RuleIndex
from netjail.policy.rules import Rule
from netjail.policy.target import NO_ANSWER, Answer, Target

MAX_OPEN = 16
MAX_QUESTIONS = 1000  # in a jail's life, since each may leave a rule behind


@dataclass(frozen=True, slots=True)
class Question:
    number: int
    rule: Rule
    target: Target  # of the first flow that waited for it
    event: Event
    answer: asyncio.Future[Answer]
    timer: asyncio.TimerHandle


class Questions:
    def __init__(self, recorder: Recorder, rulebook: Callable[[], Rulebook]) -> None:
        self._recorder = recorder
        self._rulebook = rulebook
        self._open: dict[Rule, Question] = {}
        self._unanswered: dict[Rule, Answer] = {}
        self._count = 0
        self._is_over = False

    @property
    def open(self) -> list[Question]:
        return list(self._open.values())

    async def ask(self, flow: Flow) -> Flow:
        """The flow with its answer. It comes back at once if there is nothing to ask."""
        rulebook = self._rulebook()
        if (rule := question_about(rulebook, flow)) is None:
            return flow
        if rule not in self._open:
            if refusal := self._why_not_to_ask(rule):
                return flow.answered(refusal)
            self._put(rule, flow.target, rulebook.ask_seconds)
        return flow.answered(await asyncio.shield(self._open[rule].answer))

    def find(self, number: int) -> Question:
        for question in self._open.values():
            if question.number == number:
                return question
        raise ValueError("that question is no longer open; allow the host with: netjail allow")

    def allow_once(self, question: Question) -> None:
        self._settle(question, "once", Answer(RuleIndex([question.rule]), "allowed once"))

    def refuse(self, question: Question) -> None:
        """With no deny rule, which for an address would shut out the allowed names at it too."""
        self._give_up(question.rule, "the answer to the question was no", word="deny")

    def review(self) -> None:
        """Call when the rules have changed."""
        rulebook = self._rulebook()
        for question in self.open:
            if rule_to_ask_about(rulebook, question.target) is None:
                is_allowed = any(
                    decide(rulebook, question.target._replace(protocol=protocol)).passes
                    for protocol in ("tls", "http")
                )
                self._settle(question, "allow" if is_allowed else "deny", NO_ANSWER)

    def close(self) -> None:
        self._is_over = True
        for question in self.open:
            self._give_up(question.rule, "the jail ended before the question was answered")

    def _why_not_to_ask(self, rule: Rule) -> Answer | None:
        if rule in self._unanswered:
            return self._unanswered[rule]
        if self._is_over:
            return Answer(detail="not asked, since the jail has ended")
        if self._count >= MAX_QUESTIONS:
            return Answer(
                detail=f"not asked, since a jail asks {MAX_QUESTIONS:,} questions at most"
            )
        if len(self._open) >= MAX_OPEN:
            return Answer(detail=f"not asked, since {MAX_OPEN} questions are open")
        return None

    def _put(self, rule: Rule, target: Target, seconds: int) -> None:
        loop = asyncio.get_running_loop()
        self._count += 1
        why = f"the question was not answered in {seconds} s"
        self._open[rule] = Question(
            self._count,
            rule,
            target,
            self._recorder.question(self._count, target, rule, seconds),
            loop.create_future(),
            loop.call_later(seconds, self._give_up, rule, why),
        )

    def _give_up(self, rule: Rule, why: str, word: str = "none") -> None:
        self._unanswered[rule] = Answer(detail=why)
        self._settle(self._open[rule], word, self._unanswered[rule])

    def _settle(self, question: Question, word: str, answer: Answer) -> None:
        del self._open[question.rule]
        question.timer.cancel()
        self._recorder.answer(question.number, question.rule, word)
        question.answer.set_result(answer)
