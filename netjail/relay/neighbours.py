"""Names that the jail found at one address, and that a change of rules has since set apart.

A browser sends a name's requests down any HTTP/2 or HTTP/3 connection to that name's address. So
once one neighbour is denied or inspected, no such connection may use the address unread. The
others get stand-ins at their next lookup, and go on from there.
"""

from itertools import islice

from netjail.policy.addresses import Address
from netjail.policy.cases import decide_neighbour, is_restricted
from netjail.policy.route import MAX_NAMES_TRIED
from netjail.policy.target import Target
from netjail.relay.admission import Admission
from netjail.relay.refusals import Refused


def set_neighbours_apart(admission: Admission) -> None:
    """Call when the rules have changed, before any connection follows them."""
    book, rulebook = admission.book, admission.rulebook
    book.set_apart = {}
    for address in book.shared_addresses():
        restricted = (name for name in book.names(address) if is_restricted(rulebook, name))
        if names := list(islice(restricted, MAX_NAMES_TRIED)):
            book.set_apart[address] = names


def refusal_of_neighbour(
    admission: Admission, dialled: Address | None, target: Target
) -> Refused | None:
    """For a connection that could carry other names. `dialled` is where its client connected."""
    book = admission.book
    if dialled is None or target.host is None or not book.gave(target.host, dialled):
        return None
    for name in book.set_apart.get(dialled, ()):
        if decision := decide_neighbour(admission.rulebook, target, name):
            return Refused(target._replace(host=name), decision)
    return None
