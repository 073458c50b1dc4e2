"""A loaded policy as plain data: all that a run needs, with no YAML or pydantic in tow."""

from typing import NamedTuple

from netjail.policy.decision import Rulebook
from netjail.policy.index import RuleIndex
from netjail.policy.proxy import Proxy
from netjail.policy.publication import Publication


class SecretUse(NamedTuple):
    hosts: RuleIndex
    is_required: bool


class Plan(NamedTuple):
    rulebook: Rulebook
    mode: str
    publish: tuple[Publication, ...]
    unix_sockets: tuple[str, ...]
    nested_sandboxes: bool
    proxy: Proxy | str | None
    secrets: dict[str, SecretUse]
    inspected_hosts: set[str]  # the names and wildcards whose TLS netjail terminates
    max_connections: int
    max_names: int
    files: tuple[str, ...]  # that it was read from, the top one first
    own_file: str | None  # the top one, unless the top policy was made in code or from flags
    digest: str  # of the whole effective policy, however it was spelt
