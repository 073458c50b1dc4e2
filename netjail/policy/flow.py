"""What is known about one connection. It gains facts as the client says more."""

from typing import NamedTuple

from netjail.policy.addresses import Address
from netjail.policy.target import NO_ANSWER, UNKNOWN_SOURCE, Answer, Source, Target


class Flow(NamedTuple):
    port: int
    # Where the client connected. None for a stand-in, which stands for `looked_up[0]` alone.
    address: Address | None = None
    is_own_address: bool = False  # one of the host's interfaces has `address`
    # The names whose lookups gave the jail that address, the latest first.
    looked_up: tuple[str, ...] = ()
    protocol: str = "tcp"  # "tls" or "http" once the first bytes show it, or "udp"
    is_identified: bool = False
    # Once it is identified: the name that it is judged and dialled by. None means by address.
    name: str | None = None
    source: Source = UNKNOWN_SOURCE
    answer: Answer = NO_ANSWER

    def speaking(self, protocol: str) -> "Flow":
        return self._replace(protocol=protocol)

    def identified_as(self, name: str | None) -> "Flow":
        return self._replace(name=name, is_identified=True)

    def answered(self, answer: Answer) -> "Flow":
        return self._replace(answer=answer)

    @property
    def likely_name(self) -> str | None:
        return self.looked_up[0] if self.looked_up else None

    @property
    def target(self) -> Target:
        """Before the flow is identified, its host is only the likely name: never admit that."""
        host = self.name if self.is_identified else self.likely_name
        return Target(
            self.protocol,
            host,
            self.address,
            self.port,
            is_own_address=self.is_own_address,
            source=self.source,
            answer=self.answer,
        )
