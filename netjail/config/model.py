"""The policy as a pydantic model, and how files, presets and flags are joined into one."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import Any

from pydantic import Field, PrivateAttr, ValidationError

from netjail.config.choice import PolicyChoice
from netjail.config.document import Path, parse_document
from netjail.config.fields import (
    AllowRule,
    DenyRule,
    Env,
    FakeIpRange,
    Files,
    Flag,
    Limits,
    LongPath,
    LongRule,
    Mode,
    PathText,
    PresetName,
    ProxyUrl,
    PublishedPort,
    Secret,
    Section,
    SocketPath,
    VariableName,
    Version,
)
from netjail.config.files import read_policy_file
from netjail.config.joining import (
    each_once,
    joined_env,
    joined_files,
    lowest_limits,
    secrets_by_rank,
    secrets_of_peers,
)
from netjail.config.mistakes import policy_error
from netjail.config.presets import builtin_file, builtin_name, preset
from netjail.errors import PolicyError
from netjail.linux.paths import Resolver, anchored
from netjail.policy.ceiling import MODES, under_ceiling
from netjail.policy.decision import Rulebook
from netjail.policy.environment import EnvironmentRules
from netjail.policy.index import RuleIndex
from netjail.policy.patterns import ANY_NAME
from netjail.policy.plan import FileRules, Plan, SecretUse, check_publications, default_placeholder
from netjail.policy.proxy import Proxy
from netjail.text import printable

MAX_FILES = 32
_TOO_MANY_FILES = f"more than {MAX_FILES} files; merge some"
_RULE_LISTS = ("allow", "deny", "ignore")
_LISTS = (*_RULE_LISTS, "publish", "unix_sockets", "fake_ip_ranges")
# Each sorts the tighter value first.
_TIGHTNESS: dict[str, Callable[[Any], int]] = {
    "mode": MODES.index,
    "nested_sandboxes": int,
    "trust_proxy": int,
}


class Policy(Section):
    """What a jail may reach. With no rules, nothing."""

    version: Version = 1
    mode: Mode = Field("enforce", description="For unlisted public hosts: audit logs, ask asks.")
    extends: tuple[PathText, ...] = Field((), description="Policy files whose lists are joined.")
    presets: tuple[PresetName, ...] = Field((), description="See `netjail presets`.")
    allow: tuple[AllowRule, ...] = Field((), description="What may be reached.")
    deny: tuple[DenyRule, ...] = Field((), description="Beats allow. No port means every port.")
    ignore: tuple[DenyRule, ...] = Field((), description="Refusals not to announce or fail on.")
    publish: tuple[PublishedPort, ...] = Field((), description="[HOSTPORT:]PORT of the jail.")
    unix_sockets: tuple[SocketPath, ...] = Field((), description="Host sockets to leave open.")
    files: Files = Field(default_factory=Files.model_construct)
    env: Env = Field(default_factory=Env.model_construct)
    inspect: Flag = Field(False, description="Inspect every name on its web ports.")
    nested_sandboxes: Flag = Field(False, description="Let the command mount in namespaces.")
    proxy: ProxyUrl | None = Field(None, description="An http:// URL, or none.")
    trust_proxy: Flag = Field(False, description="The upstream proxy vets addresses itself.")
    fake_ip_ranges: tuple[FakeIpRange, ...] = Field(
        (), description="Where a VPN puts public names."
    )
    secrets: dict[VariableName, Secret] = Field(
        {}, description="Variables that the jail never sees."
    )
    limits: Limits = Field(default_factory=Limits.model_construct)

    _policy_files: tuple[str, ...] = PrivateAttr(())
    _own_file: str | None = PrivateAttr(None)
    _password_files: tuple[str, ...] = PrivateAttr(())  # even for a proxy that is not in use
    _preset_variables: tuple[tuple[str, str, bool], ...] = PrivateAttr(())
    _overlooked: tuple[tuple[str, str], ...] = PrivateAttr(())  # a base's key, and its place

    def __init__(self, where: Callable[[Path], str] | None = None, /, **settings: Any) -> None:
        """Takes a policy file's keys. Raises PolicyError."""
        locate = where or (lambda path: "Policy")
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise policy_error(error, locate, _KNOWN_KEYS) from None
        for key in _RULE_LISTS:
            rules = enumerate(getattr(self, key))
            located = (r._replace(origin=r.origin or locate((key, i))) for i, r in rules)
            self.__dict__[key] = tuple(located)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        """Read a YAML policy and those it extends. Raises PolicyError with file, line and fix."""
        return loaded(path)


PolicySource = Policy | str | os.PathLike[str]
_KNOWN_KEYS = {
    "": list(Policy.model_fields),
    "secrets": list(Secret.model_fields),
    "files": [*Files.model_fields, *LongPath.model_fields],
    "env": list(Env.model_fields),
    "limits": list(Limits.model_fields),
    **{key: [*LongRule.model_fields, "service"] for key in _RULE_LISTS},
}


def parse_policy(text: str, name: str) -> tuple[Policy, Callable[[Path], str]]:
    document = parse_document(text, name)
    if not isinstance(document.data, dict | None):
        example = '"key: value" lines, such as "allow: [api.example.com]"'
        raise PolicyError(f"{document.where(())}: a policy must be made of {example}")
    return Policy(document.where, **(document.data or {})), document.where


def effective(policy: Policy, ceiling: PolicySource | None = None) -> Policy:
    """The policy with its `extends` and `presets` written out."""
    return _Loader(ceiling).flatten(policy, "", lambda path: "Policy", chain=())


def loaded(source: PolicySource | None, ceiling: PolicySource | None = None) -> Policy:
    """`ceiling` is the one that it will be put under, which is not read here."""
    if isinstance(source, Policy):
        return effective(source, ceiling)
    return Policy() if source is None else _Loader(ceiling).load(os.fspath(source))


def with_flags(policy: Policy, **flags: Any) -> Policy:
    """The policy with the command line's lists joined to its own, and its settings on top."""
    given = {key: value for key, value in flags.items() if value}
    extra = effective(Policy(_flag_of, **given))
    settings = {key: getattr(extra, key) for key in given if key in ("mode", "nested_sandboxes")}
    return _extended(policy.model_copy(update=settings), extra)


def _flag_of(path: Path) -> str:
    key = path[1] if path[0] == "files" else path[0]
    return f"--{key}".replace("_", "-").removesuffix("s")


def joined(*peers: Policy) -> Policy:
    """Lists come from all of them. Of a single setting, the tightest that is written holds."""
    if len(peers) == 1:
        return peers[0]
    keys: dict[str, Any] = {key: each_once(getattr(x, key) for x in peers) for key in _LISTS}
    for key, tightness in _TIGHTNESS.items():
        if written := [getattr(each, key) for each in peers if key in each.model_fields_set]:
            keys[key] = min(written, key=tightness)
    if proxies := {each.proxy: each._own_file for each in peers if each.proxy}:
        keys["proxy"], *others = proxies
        if others:
            files = " and ".join(printable(str(path)) for path in proxies.values())
            raise PolicyError(f"{files} name different proxies; keep one")
    keys["secrets"] = secrets_of_peers([each.secrets for each in peers])
    keys["files"] = joined_files([each.files for each in peers])
    keys["env"] = joined_env([each.env for each in peers], are_peers=True)
    keys["limits"] = lowest_limits([each.limits for each in peers])
    policy = _made_of(peers, keys)
    if len(policy._policy_files) > MAX_FILES:
        raise PolicyError(f"the policies come to {_TOO_MANY_FILES}")
    return policy


def _extended(top: Policy, *bases: Policy) -> Policy:
    """Lists come from all of them. Most single settings come only from the top one."""
    policies = (top, *bases)
    keys: dict[str, Any] = {key: sum((getattr(x, key) for x in policies), ()) for key in _LISTS}
    keys["secrets"], unread = secrets_by_rank([each.secrets for each in policies])
    keys["files"] = joined_files([each.files for each in policies], also_hidden=unread)
    keys["env"] = joined_env([each.env for each in policies], are_peers=False)
    if uploads := [each.limits.upload for each in policies if each.limits.upload]:
        keys["limits"] = top.limits.model_copy(update={"upload": min(uploads)})
    return _made_of(policies, keys)


def _made_of(parts: Sequence[Policy], keys: dict[str, Any]) -> Policy:
    keys["inspect"] = any(each.inspect for each in parts)
    policy = parts[0].model_copy(update={**keys, "extends": (), "presets": ()})
    policy._policy_files = each_once(each._policy_files for each in parts)
    policy._password_files = each_once(each._password_files for each in parts)
    policy._preset_variables = each_once(each._preset_variables for each in parts)
    written = policy.model_fields_set | {f"limits.{key}" for key in policy.limits.model_fields_set}
    overlooked = each_once(each._overlooked for each in parts)
    policy._overlooked = tuple((key, place) for key, place in overlooked if key not in written)
    check_publications(policy.publish, policy.allow)
    return policy


def _not_passed_on(base: Policy) -> Iterator[tuple[str, ...]]:
    """Its single settings that are tighter than the default. Version 1 takes none from a base."""
    if isinstance(base.proxy, Proxy):
        yield ("proxy",)
    for key, field in Limits.model_fields.items():
        if key != "upload" and getattr(base.limits, key) < field.default:
            yield "limits", key


class _Loader:
    """Reads one policy and all that it extends."""

    def __init__(self, ceiling: PolicySource | None) -> None:
        self._has_ceiling = ceiling is not None
        self._seen: set[str] = set()

    def load(self, path: str) -> Policy:
        path = builtin_file(path) or path
        policy, where = self._parse(read_policy_file(path), path)
        return self.flatten(policy, os.path.dirname(path), where, (os.path.realpath(path),))

    def _load_base(self, path: str, place: str, chain: tuple[str, ...]) -> Policy:
        text = read_policy_file(path)
        try:
            base, where = self._parse(text, path)
        except PolicyError:
            if not self._has_ceiling:
                raise
            # Whoever wrote the policy is not trusted, and may have named a file of secrets.
            raise PolicyError(
                f"{place}: it is not a valid policy; to see why, run without the ceiling: "
                f"netjail check --policy {printable(path)}"
            ) from None
        base = self.flatten(base, os.path.dirname(path), where, (*chain, os.path.realpath(path)))
        base._overlooked += tuple((".".join(key), where(key)) for key in _not_passed_on(base))
        return base

    def _parse(self, text: str, path: str) -> tuple[Policy, Callable[[Path], str]]:
        policy, where = parse_policy(text, path)
        policy._policy_files = (anchored(path),)
        policy._own_file = None if builtin_name(path) else anchored(path)
        if isinstance(policy.proxy, Proxy) and policy.proxy.credentials:
            policy._password_files = policy._policy_files
        self._seen.add(os.path.realpath(path))
        return policy, where

    def flatten(
        self, policy: Policy, folder: str, where: Callable[[Path], str], chain: tuple[str, ...]
    ) -> Policy:
        others = []
        for index, entry in enumerate(policy.extends):
            path = builtin_file(entry) or os.path.join(folder, os.path.expanduser(entry.strip()))
            place = f"{where(('extends', index))}: extends {printable(path)}"
            if "\0" in path or not os.path.isfile(path):
                raise PolicyError(f"{place}: no such file; paths are relative to this policy")
            if os.path.realpath(path) in chain:
                raise PolicyError(f"{place}: the policies extend each other in a circle; cut it")
            if os.path.realpath(path) not in self._seen:
                if len(self._seen) >= MAX_FILES:
                    raise PolicyError(f"{place}: {_TOO_MANY_FILES}")
                others.append(self._load_base(path, place, chain))
            elif Resolver().find(path).links:  # it adds nothing, but its way must be guarded too
                others.append(Policy())
                others[-1]._policy_files = (anchored(path),)
        for name in policy.presets:
            if name not in self._seen:
                self._seen.add(name)
                text, variables = preset(name)
                others.append(parse_policy(text, f"preset {name}")[0])
                others[-1]._preset_variables = variables
        return _extended(policy, *others)


def chosen_policy(choice: PolicyChoice) -> Policy:
    """The policy that a command's options add up to."""
    peers = [loaded(path, choice.ceiling) for path in choice.policy] or [Policy()]
    policy = joined(*peers)
    policy._own_file = peers[-1]._own_file  # one's own file is named after those one was given
    files = {key: getattr(choice, key) for key in ("write", "read_only", "hide", "draft")}
    if choice.is_live:
        policy = policy.model_copy(update={"files": policy.files.model_copy(update={"draft": ()})})
    return with_flags(
        policy,
        files={key: paths for key, paths in files.items() if paths},
        presets=choice.preset,
        allow=choice.allow,
        mode=choice.mode,
        publish=choice.publish,
        fake_ip_ranges=choice.fake_ip_range,
        nested_sandboxes=choice.nested_sandboxes,
    )


def rulebook_of(policy: Policy) -> Rulebook:
    allow, deny, ignore = (RuleIndex(getattr(policy, key)) for key in _RULE_LISTS)
    secret_hosts = RuleIndex(host for secret in policy.secrets.values() for host in secret.hosts)
    return Rulebook(
        allow,
        deny,
        ignore,
        secret_hosts,
        is_audit=policy.mode == "audit",
        fake_ip_ranges=policy.fake_ip_ranges,
        max_upload=policy.limits.upload,
        is_asking=policy.mode == "ask",
        ask_seconds=policy.limits.ask_seconds,
        carries_udp=any(rule.is_udp for rule in policy.allow),
        trusts_proxy=policy.trust_proxy,
        inspects_all=policy.inspect,
        mirrors=_presets_with_a_mirror(policy),
    )


def _presets_with_a_mirror(policy: Policy) -> frozenset[str]:
    origins = (rule.origin for rule in policy.allow if rule.service and rule.private)
    return frozenset(x.split(":")[0].split()[1] for x in origins if x.startswith("preset "))


def _inspected_hosts(policy: Policy) -> set[str]:
    if policy.inspect:
        return {ANY_NAME}
    in_reserve = (rule for secret in policy.secrets.values() for rule in secret.allow_if_unset)
    rules = (rule for rule in (*policy.allow, *policy.deny, *in_reserve) if rule.is_inspected)
    secret_hosts = (host for secret in policy.secrets.values() for host in secret.hosts)
    return {rule.host for rule in (*rules, *secret_hosts)}


def _secret_uses(policy: Policy) -> dict[str, SecretUse]:
    uses = {
        name: SecretUse(
            RuleIndex(secret.hosts),
            secret.require,
            secret.placeholder or default_placeholder(name),
            secret.from_file,
            secret.also_in,
            is_optional=secret.optional,
            is_required_if_unset=secret.require and not secret.optional,
            allow_if_unset=secret.allow_if_unset,
        )
        for name, secret in policy.secrets.items()
    }
    for name, other in permutations(uses, 2):
        if uses[other].placeholder in uses[name].placeholder:
            raise PolicyError(
                f"the placeholder of {name} holds that of {other}, so the wrong secret could be "
                "sent; change one"
            )
    return uses


def _digest(policy: Policy) -> str:
    """A key that is not used leaves the digest as it was before the key existed."""
    is_used = {
        "fake_ip_ranges": policy.fake_ip_ranges,
        "files": policy.files.model_dump(),
        "env": policy.env.model_dump(),
        "inspect": policy.inspect,
        "trust_proxy": policy.trust_proxy,
    }
    unused = {key for key in is_used if not is_used[key]}
    return "sha256:" + hashlib.sha256(policy.model_dump_json(exclude=unused).encode()).hexdigest()


def _environment(policy: Policy) -> EnvironmentRules:
    """A jail that gets the user's own settings needs no preset to repeat them."""
    env, is_apart = policy.env, policy.files.home or policy.env.keep is not None
    handed = policy._preset_variables if is_apart else ()
    defaults = tuple((k, v) for k, v, needs_home in handed if policy.files.home or not needs_home)
    return EnvironmentRules(env.keep, env.drop, (*env.set.items(),), defaults)


def plan_of(policy: Policy, ceiling: PolicySource | None = None) -> Plan:
    if ceiling is not None:
        return under_ceiling(plan_of(policy), plan_of(loaded(ceiling)))
    digest, first_file = _digest(policy), "".join(policy._policy_files[:1])
    return Plan(
        rulebook=rulebook_of(policy),
        mode=policy.mode,
        publish=policy.publish,
        unix_sockets=policy.unix_sockets,
        file_rules=FileRules(**dict(policy.files)),
        environment=_environment(policy),
        nested_sandboxes=policy.nested_sandboxes,
        proxy=policy.proxy,
        secrets=_secret_uses(policy),
        inspected_hosts=_inspected_hosts(policy),
        max_connections=policy.limits.connections,
        max_names=policy.limits.names,
        policy_files=policy._policy_files,
        password_files=policy._password_files,
        own_file=policy._own_file,
        digest=digest,
        name=builtin_name(first_file) or (os.path.realpath(first_file) if first_file else digest),
        warnings=tuple(
            f"{place}: {key} has no effect, since extends does not pass it on; "
            "set it in the top file, or name this file with --policy too"
            for key, place in policy._overlooked
        ),
    )
