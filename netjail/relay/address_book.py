"""Remembers which names gave which addresses, because clients cache them past any TTL."""

from collections import OrderedDict
from collections.abc import Iterable

from netjail.policy.addresses import STAND_INS, Address

MAX_ENTRIES = 65_536


class AddressBook:
    def __init__(self) -> None:
        self.set_apart: dict[Address, list[str]] = {}  # see `neighbours`
        self._by_age: OrderedDict[tuple[Address, str], None] = OrderedDict()
        self._names: dict[Address, dict[str, None]] = {}
        self._stand_ins: dict[str, Address] = {}
        self._stood_in_for: dict[Address, str] = {}

    def stand_in(self, name: str) -> Address | None:
        """An address that means this name for the jail's whole life; None once all are taken."""
        if name not in self._stand_ins and len(self._stand_ins) < STAND_INS.num_addresses - 2:
            address = self._stand_ins[name] = STAND_INS[len(self._stand_ins) + 1]
            self._stood_in_for[address] = name
        return self._stand_ins.get(name)

    def stood_in_for(self, address: Address) -> str | None:
        return self._stood_in_for.get(address)

    def remember(self, name: str, addresses: Iterable[Address]) -> None:
        for address in addresses:
            self._by_age[address, name] = None
            self._by_age.move_to_end((address, name))
            names = self._names.setdefault(address, {})
            names.pop(name, None)
            names[name] = None
        while len(self._by_age) > MAX_ENTRIES:
            (address, oldest), _ = self._by_age.popitem(last=False)
            del self._names[address][oldest]
            if not self._names[address]:
                del self._names[address]

    def names(self, address: Address) -> Iterable[str]:
        """The names that gave this address, the latest first."""
        return reversed(self._names.get(address, {}))

    def shared_addresses(self) -> list[Address]:
        return [address for address, names in self._names.items() if len(names) > 1]

    def gave(self, name: str, address: Address) -> bool:
        return (address, name) in self._by_age
