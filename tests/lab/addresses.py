"""Who lives where. These addresses and names exist only inside the lab.

netjail counts the documentation ranges as private, so "public" mocks cannot use them.
"""

from typing import NamedTuple


class Machine(NamedTuple):
    v4: str
    v6: str

    def address(self, family: int) -> str:
        return {4: self.v4, 6: self.v6}[family]


def _public(number: int) -> Machine:
    return Machine(f"93.184.215.{number}", f"2606:2800:220:1::{number}")


HOST = Machine("93.184.216.2", "2606:2800:220:2::2")
GATEWAY = Machine("93.184.216.1", "2606:2800:220:2::1")

WEB = _public(10)
EVIL = _public(20)
NGINX = _public(30)
SPARE = _public(40)  # nothing listens here until a test does
RESOLVER = _public(53)
OTHER_RESOLVER = _public(54)
PRIVATE = Machine("10.0.0.5", "fd12::5")
METADATA = Machine("169.254.169.254", "fd00:ec2::254")

NAMES = {
    "api.example.com": WEB,
    "www.example.com": WEB,
    "v4.example.com": (WEB.v4,),
    "v6.example.com": (WEB.v6,),
    "nginx.example.com": NGINX,
    "spare.example.com": SPARE,
    "internal.example.com": PRIVATE,
    "evil.example": EVIL,
    "metadata.google.internal": METADATA,
}


def bracketed(address: str) -> str:
    """The address as a URL spells it."""
    return f"[{address}]" if ":" in address else address
