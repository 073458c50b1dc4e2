"""What a lookup may try, and what it finds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from netjail.policy.addresses import Address

# Whether a name may be completed, given the means to read the search list.
MaySearch = Callable[[Callable[[], Iterable[str]]], bool]


class Host(NamedTuple):
    addresses: Sequence[Address] = ()  # unvetted, best first; empty if there is no such name
    canonical_name: str = ""  # as the resolver spelt it
