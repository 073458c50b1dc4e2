"""Puts a policy under a ceiling: a second policy, which it can narrow and never widen.

Rules need no comparing, since `decide` asks both rulebooks. This is about the other settings, but
for `files`, whose paths mean something only where the jail starts.
"""

from collections.abc import Iterable, Iterator
from string import Template
from typing import Any, TypeVar

from netjail.errors import PolicyError
from netjail.policy.decision import Rulebook
from netjail.policy.environment import EnvironmentRules
from netjail.policy.plan import (
    ANY_FREE_PORT,
    AUTO,
    FIRST_UNPRIVILEGED_PORT,
    FileRules,
    Plan,
    Publication,
    SecretUse,
    default_placeholder,
)
from netjail.policy.review import denial_of
from netjail.text import printable, quoted

MODES = ("enforce", "ask", "audit")  # each lets more through than the one before
_Settings = TypeVar("_Settings", Plan, Rulebook, FileRules, SecretUse, EnvironmentRules)


class BeyondCeiling(PolicyError):
    """The policy asks for something that its ceiling lacks."""


def under_ceiling(plan: Plan, ceiling: Plan) -> Plan:
    if excess := list(_excess(plan, ceiling)):
        raise beyond(ceiling, excess)
    return _with_every_field(
        Plan,
        rulebook=_rulebook_under(plan.rulebook, ceiling.rulebook),
        ceiling=ceiling,
        # `_excess` has found these within the ceiling's.
        mode=plan.mode,
        publish=plan.publish,
        unix_sockets=plan.unix_sockets,
        nested_sandboxes=plan.nested_sandboxes,
        # The launch narrows these.
        environment=_with_every_field(
            EnvironmentRules,
            keep=plan.environment.keep,
            drop=plan.environment.drop,
            set=plan.environment.set,
            defaults=plan.environment.defaults,
        ),
        file_rules=_with_every_field(
            FileRules,
            write=plan.file_rules.write,
            read_only=plan.file_rules.read_only,
            hide=plan.file_rules.hide,
            draft=plan.file_rules.draft,
            home=plan.file_rules.home,
            copy_in=plan.file_rules.copy_in,
        ),
        proxy=ceiling.proxy,
        secrets={
            name: _narrowed(use, plan.secrets.get(name)) for name, use in ceiling.secrets.items()
        },
        inspected_hosts=plan.inspected_hosts | ceiling.inspected_hosts,
        max_connections=min(plan.max_connections, ceiling.max_connections),
        max_names=min(plan.max_names, ceiling.max_names),
        policy_files=(*plan.policy_files, *ceiling.policy_files),
        password_files=(*plan.password_files, *ceiling.password_files),
        own_file=plan.own_file,
        digest=plan.digest,
        name=f"{plan.name} under {ceiling.name}",
        warnings=tuple(dict.fromkeys((*plan.warnings, *ceiling.warnings))),
    )


def _with_every_field(kind: type[_Settings], **fields: Any) -> _Settings:
    """A setting that is forgotten here would pass the ceiling unbounded, or fall to its default."""
    if unbounded := [name for name in kind._fields if name not in fields]:
        raise PolicyError(f"a ceiling cannot bound {', '.join(unbounded)}; report this as a bug")
    return kind(**fields)


def _rulebook_under(own: Rulebook, ceiling: Rulebook) -> Rulebook:
    return _with_every_field(
        Rulebook,
        ceiling=ceiling._replace(is_asking=False),  # no answer lifts it
        # `decide` asks the ceiling's rulebook too.
        allow=own.allow,
        deny=own.deny,
        ignore=own.ignore,
        secret_hosts=own.secret_hosts,
        fake_ip_ranges=own.fake_ip_ranges,
        carries_udp=own.carries_udp,
        inspects_all=own.inspects_all,
        mirrors=own.mirrors,
        # `_excess` has found these within the ceiling's.
        is_audit=own.is_audit,
        is_asking=own.is_asking,
        trusts_proxy=own.trusts_proxy,
        proxies=own.proxies,  # the launch makes them from the plan's
        max_upload=min(filter(None, (own.max_upload, ceiling.max_upload)), default=None),
        ask_seconds=min(own.ask_seconds, ceiling.ask_seconds),
    )


def name_of(ceiling: Plan) -> str:
    return f"the ceiling {printable(ceiling.own_file)}" if ceiling.own_file else "the ceiling"


def beyond(ceiling: Plan, excess: Iterable[str]) -> BeyondCeiling:
    return BeyondCeiling(
        f"{name_of(ceiling)} does not allow {', or '.join(excess)}; "
        "leave that out, or ask whoever sets the ceiling"
    )


def may_publish(ceiling: Plan, publication: Publication) -> bool:
    port = publication.host_port
    is_within_auto = port == ANY_FREE_PORT or port >= FIRST_UNPRIVILEGED_PORT
    return publication in ceiling.publish or (AUTO in ceiling.publish and is_within_auto)


def _excess(plan: Plan, ceiling: Plan) -> Iterator[str]:
    if MODES.index(plan.mode) > MODES.index(ceiling.mode):
        yield "audit mode, which learn uses too" if plan.mode == "audit" else "ask mode"
    if plan.nested_sandboxes and not ceiling.nested_sandboxes:
        yield "nested_sandboxes"
    if plan.rulebook.trusts_proxy and not ceiling.rulebook.trusts_proxy:
        yield "trust_proxy"
    if plan.proxy not in (None, ceiling.proxy):
        yield f"proxy: {plan.proxy}, since only its own setting counts"
    bounds = ceiling.file_rules
    is_confined = bounds.write is not None or bounds.draft or bounds.home
    if plan.file_rules.home == "kept" and is_confined and bounds.home != "kept":
        yield "a kept home"
    for path in plan.unix_sockets:
        if path not in ceiling.unix_sockets:
            yield f"the Unix socket {quoted(path)} in that spelling"
    for publication in plan.publish:
        if not may_publish(ceiling, publication):
            yield f"publishing {publication}"
    for name, use in plan.secrets.items():
        yield from _excess_of_secret(name, use, ceiling.secrets.get(name))
    # The jail learns what its paths come to, so a variable in one could hand it a secret.
    for name in sorted(_variables_in_paths(plan) - _variables_in_paths(ceiling) - {"HOME"}):
        yield f"the variable {name} in a path"


def _excess_of_secret(name: str, use: SecretUse, allowed: SecretUse | None) -> Iterator[str]:
    for host in use.hosts.rules:
        # A secret's hosts are read as deny rules are, where no port means every port.
        if allowed is None or not denial_of(host, allowed.hosts):
            yield f"sending the secret {name} to {host}"
    if allowed is None:
        return
    if use.from_file not in (None, allowed.from_file):
        yield f"reading the secret {name} from {quoted(str(use.from_file))}"
    for path in use.also_in:
        if path not in allowed.also_in:
            yield f"also_in {quoted(path)} for the secret {name}"
    if use.placeholder not in (default_placeholder(name), allowed.placeholder):
        yield f"another placeholder for the secret {name}"


def _narrowed(ceilings: SecretUse, own: SecretUse | None) -> SecretUse:
    """A policy that leaves a secret out must not get its real value in that way."""
    return _with_every_field(
        SecretUse,
        hosts=ceilings.hosts,
        sent_only_to=own.hosts if own else None,
        is_required=ceilings.is_required or bool(own and own.is_required),
        is_optional=(not own or own.is_optional) and (ceilings.is_optional or not ceilings.also_in),
        is_required_if_unset=any(x and x.is_required_if_unset for x in (ceilings, own)),
        allow_if_unset=own.allow_if_unset if own else (),  # `decide` asks the ceiling too
        # `_excess_of_secret` has found no others in the policy.
        placeholder=ceilings.placeholder,
        from_file=ceilings.from_file,
        also_in=ceilings.also_in,
    )


def _variables_in_paths(plan: Plan) -> set[str]:
    write, read_only, hide, draft, _, copy_in = plan.file_rules
    paths = (*(write or ()), *read_only, *hide, *draft, *copy_in)
    return {name for path in paths for name in Template(path).get_identifiers()}
