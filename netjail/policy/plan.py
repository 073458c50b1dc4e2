"""A loaded policy as plain data: all that a run needs, with no YAML or pydantic in tow."""

from typing import NamedTuple

from netjail.policy.decision import Rulebook
from netjail.policy.index import RuleIndex
from netjail.policy.proxy import Proxy
from netjail.policy.publication import Publication


class SecretUse(NamedTuple):
    hosts: RuleIndex
    is_required: bool
    placeholder: str
    from_file: str | None
    also_in: tuple[str, ...]
    # These two are for a ceiling's secret, which a policy may narrow or leave out.
    sent_only_to: RuleIndex | None = None
    is_optional: bool = False  # its variable may be unset


class FileRules(NamedTuple):
    """Paths as they were written. What they stand for depends on where the jail starts."""

    write: tuple[str, ...] | None  # None: whatever the user can
    read_only: tuple[str, ...]
    hide: tuple[str, ...]


class Plan(NamedTuple):
    rulebook: Rulebook
    mode: str
    publish: tuple[Publication, ...]
    unix_sockets: tuple[str, ...]
    file_rules: FileRules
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
    warnings: tuple[str, ...] = ()  # about settings that were read and are not in force
    ceiling: "Plan | None" = None
