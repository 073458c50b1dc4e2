"""Remembers which names gave which addresses, because clients cache them past any TTL."""

from collections import OrderedDict
from collections.abc import Iterable

from netjail.policy.addresses import Address

MAX_ENTRIES = 65_536


class AddressBook:
    def __init__(self) -> None:
        self._by_age: OrderedDict[tuple[Address, str], None] = OrderedDict()
        self._names: dict[Address, dict[str, None]] = {}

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

    def gave(self, name: str, address: Address) -> bool:
        return (address, name) in self._by_age
