"""A loaded policy as plain data: all that a run needs, with no YAML or pydantic in tow."""

from collections.abc import Collection, Iterable
from hashlib import shake_128
from typing import NamedTuple

from netjail.errors import PolicyError
from netjail.policy.decision import Rulebook
from netjail.policy.environment import EnvironmentRules
from netjail.policy.index import RuleIndex
from netjail.policy.names import parse_port
from netjail.policy.proxy import Proxy
from netjail.policy.rules import Rule

MIN_SECRET_LENGTH = 8  # or it could not be told from other text
_DIGITS = 16

HOMES = ("temporary", "kept")  # the tighter first

ANY_FREE_PORT = 0
FIRST_UNPRIVILEGED_PORT = 1024


def default_placeholder(name: str) -> str:
    """What the jail holds in place of a secret. It is made from the name, never from the value."""
    return f"netjail_{_filler(name, _DIGITS)}"


def mask_for(placeholder: str, length: int) -> str:
    """What a server's echo of the value becomes. It is as long, so that no framing changes."""
    start = placeholder if len(placeholder) <= length else ""
    return start + _filler(placeholder, length - len(start))


def _filler(seed: str, length: int) -> str:
    return shake_128(seed.encode()).hexdigest(length)[:length]


class Publication(NamedTuple):
    """An entry of `publish`: a port of the jail, and where it appears on the host's loopback."""

    host_port: int
    jail_port: int

    def __str__(self) -> str:
        return "auto" if self == AUTO else f"{self.host_port}:{self.jail_port}"


AUTO = Publication(ANY_FREE_PORT, 0)  # whatever the jail listens on


def parse_publication(entry: object) -> Publication:
    if isinstance(entry, Publication):
        return entry
    if str(entry).strip().lower() == "auto":
        return AUTO
    ports = str(entry).split(":")
    if len(ports) > 2 or not isinstance(entry, str | int):
        raise ValueError("write PORT, HOSTPORT:PORT or auto; it always goes on the host's loopback")
    return Publication(parse_port(ports[0].strip(), ANY_FREE_PORT), parse_port(ports[-1].strip()))


def check_publications(publications: Iterable[Publication], allow: Iterable[Rule]) -> None:
    for publication in publications:
        for rule in allow:
            if rule.is_loopback and not rule.is_udp and rule.lists_port(publication.jail_port):
                raise PolicyError(
                    f"{rule.origin or 'allow'}: {rule} takes the jail's port "
                    f"{publication.jail_port}, so it cannot be published too; drop one of the two"
                )


class SecretUse(NamedTuple):
    hosts: RuleIndex
    is_required: bool
    placeholder: str
    from_file: str | None
    also_in: tuple[str, ...]
    sent_only_to: RuleIndex | None = None  # for a ceiling's secret, which a policy may narrow
    is_optional: bool = False  # its variable may be unset
    is_required_if_unset: bool = False
    allow_if_unset: tuple[Rule, ...] = ()


class OptionalPath(str):
    """An entry of `files` that counts only if its path exists."""


class FileRules(NamedTuple):
    """Paths as they were written. What they stand for depends on where the jail starts."""

    write: tuple[str, ...] | None  # None: whatever the user can
    read_only: tuple[str, ...]
    hide: tuple[str, ...]
    draft: tuple[str, ...] = ()
    home: str | None = None  # one of HOMES
    copy_in: tuple[str, ...] = ()


class Plan(NamedTuple):
    rulebook: Rulebook
    mode: str
    publish: tuple[Publication, ...]
    unix_sockets: tuple[str, ...]
    file_rules: FileRules
    environment: EnvironmentRules
    nested_sandboxes: bool
    proxy: Proxy | str | None
    secrets: dict[str, SecretUse]
    inspected_hosts: set[str]  # the names and wildcards whose TLS netjail terminates
    max_connections: int
    max_names: int
    policy_files: tuple[str, ...]  # that it was read from, the top one first
    password_files: tuple[str, ...]  # those of them that may hold the proxy's password
    own_file: str | None  # to save changes to; None if the policy was made in code or from flags
    digest: str  # of the whole effective policy, however it was spelt
    name: str  # stays the same when the policy is edited, so that a kept home is found again
    warnings: tuple[str, ...] = ()  # about settings that were read and are not in force
    ceiling: "Plan | None" = None


def without_secrets(plan: Plan, unset: Collection[str]) -> Plan:
    """With the rules that stand in for these optional secrets, such as those of a login."""
    rules = [x for name, use in plan.secrets.items() if name in unset for x in use.allow_if_unset]
    rulebook, ceiling = plan.rulebook, plan.ceiling and without_secrets(plan.ceiling, unset)
    if rules:
        rulebook = rulebook._replace(allow=RuleIndex([*rulebook.allow.rules, *rules]))
    if ceiling and rulebook.ceiling:
        rulebook = rulebook._replace(
            ceiling=rulebook.ceiling._replace(allow=ceiling.rulebook.allow)
        )
    return plan._replace(rulebook=rulebook, ceiling=ceiling)
