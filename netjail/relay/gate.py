"""Puts each question to the policy and records the answer. The stub and the relay share it."""

from netjail.audit.events import Event
from netjail.audit.recorder import Recorder
from netjail.policy.addresses import Address
from netjail.policy.decision import Decision, Reason, Rulebook, Target, block, decide
from netjail.relay.address_book import AddressBook
from netjail.relay.own_addresses import OwnAddresses
from netjail.relay.resolver import Resolver


class Refused(Exception):
    """Already recorded. What is left is to tell the program."""

    def __init__(self, event: Event) -> None:
        self.event = event


class Gate:
    def __init__(self, rulebook: Rulebook, recorder: Recorder, resolver: Resolver) -> None:
        self.rulebook = rulebook
        self.recorder = recorder
        self.book = AddressBook()
        self._resolver = resolver
        self._own_addresses = OwnAddresses()

    def decide(self, target: Target) -> Decision:
        if target.address is not None and target.address in self._own_addresses:
            target = target._replace(is_own_address=True)
        return decide(self.rulebook, target)

    def allows_name(self, target: Target) -> bool:
        return self.decide(target._replace(address=None)).passes

    def check_name(self, target: Target) -> Decision:
        """Decide on the name alone, before it is resolved. The address is only for the record."""
        decision = self.decide(target._replace(address=None))
        if not decision.passes:
            raise self.refusal(target, decision)
        return decision

    async def resolve(self, target: Target) -> list[Address]:
        """The addresses of the target's name that may be dialled; none if it does not exist."""
        assert target.host is not None
        self.check_name(target)
        addresses = await self._resolver.addresses(target.host)
        decisions = {each: self.decide(target._replace(address=each)) for each in addresses}
        vetted = [address for address, decision in decisions.items() if decision.passes]
        if addresses and not vetted:
            raise self.refusal(target._replace(address=addresses[0]), decisions[addresses[0]])
        return vetted

    def refusal(self, target: Target, why: Decision | Reason, detail: object = "") -> Refused:
        decision = block(why) if isinstance(why, Reason) else why
        return Refused(self.recorder.decision(target, decision, detail=str(detail)))
