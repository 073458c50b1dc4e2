"""The policy as a pydantic model, and how files, presets and flags are joined into one."""

import hashlib
import os
from collections.abc import Callable
from itertools import permutations
from typing import Any

from pydantic import Field, PrivateAttr, ValidationError

from netjail.config.choice import PolicyChoice
from netjail.config.document import Path, parse_document
from netjail.config.fields import (
    AllowRule,
    DenyRule,
    FakeIpRange,
    Flag,
    LongRule,
    Mode,
    PresetName,
    ProxyUrl,
    PublishedPort,
    Section,
    SocketPath,
    VariableName,
    Version,
)
from netjail.config.files import read_policy_file
from netjail.config.mistakes import policy_error
from netjail.config.presets import preset_text
from netjail.config.sections import Files, Limits, Secret
from netjail.errors import PolicyError
from netjail.linux.paths import anchored
from netjail.policy.ceiling import under_ceiling
from netjail.policy.decision import Rulebook
from netjail.policy.index import RuleIndex
from netjail.policy.placeholders import default_placeholder
from netjail.policy.plan import FileRules, Plan, SecretUse
from netjail.policy.proxy import Proxy
from netjail.policy.publication import check_publications
from netjail.text import printable

MAX_FILES = 32
_RULE_LISTS = ("allow", "deny", "ignore")
_LISTS = (*_RULE_LISTS, "publish", "unix_sockets", "fake_ip_ranges")


class Policy(Section):
    """What a jail may reach. With no rules, nothing."""

    version: Version = 1
    mode: Mode = Field("enforce", description="For unlisted public hosts: audit logs, ask asks.")
    extends: tuple[str, ...] = Field((), description="Policy files whose lists are joined.")
    presets: tuple[PresetName, ...] = Field((), description="See `netjail presets`.")
    allow: tuple[AllowRule, ...] = Field((), description="What may be reached.")
    deny: tuple[DenyRule, ...] = Field((), description="Beats allow. No port means every port.")
    ignore: tuple[DenyRule, ...] = Field((), description="Refusals not to announce or fail on.")
    publish: tuple[PublishedPort, ...] = Field((), description="[HOSTPORT:]PORT of the jail.")
    unix_sockets: tuple[SocketPath, ...] = Field((), description="Host sockets to leave open.")
    files: Files = Field(default_factory=Files.model_construct)
    nested_sandboxes: Flag = Field(False, description="Let the command mount in namespaces.")
    proxy: ProxyUrl | None = Field(None, description="An http:// URL, or none.")
    fake_ip_ranges: tuple[FakeIpRange, ...] = Field(
        (), description="Where a VPN puts public names."
    )
    secrets: dict[VariableName, Secret] = Field(
        {}, description="Variables that the jail never sees."
    )
    limits: Limits = Field(default_factory=Limits.model_construct)

    _policy_files: tuple[str, ...] = PrivateAttr(())
    _own_file: str | None = PrivateAttr(None)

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
        return _Joiner().load(os.fspath(path), chain=())


PolicySource = Policy | str | os.PathLike[str]
_KNOWN_KEYS = {
    "": list(Policy.model_fields),
    "secrets": list(Secret.model_fields),
    "files": list(Files.model_fields),
    "limits": list(Limits.model_fields),
    **{key: list(LongRule.model_fields) for key in _RULE_LISTS},
}


def parse_policy(text: str, name: str) -> tuple[Policy, Callable[[Path], str]]:
    document = parse_document(text, name)
    if not isinstance(document.data, dict | None):
        example = '"key: value" lines, such as "allow: [api.example.com]"'
        raise PolicyError(f"{document.where(())}: a policy must be made of {example}")
    return Policy(document.where, **(document.data or {})), document.where


def effective(policy: Policy) -> Policy:
    """The policy with its `extends` and `presets` written out."""
    return _Joiner().flatten(policy, "", lambda path: "Policy", chain=())


def loaded(source: PolicySource | None) -> Policy:
    if isinstance(source, Policy):
        return effective(source)
    return Policy() if source is None else Policy.load(source)


def with_flags(policy: Policy, **flags: Any) -> Policy:
    """The policy with the command line's lists joined to its own, and its settings on top."""
    given = {key: value for key, value in flags.items() if value}
    extra = effective(Policy(_flag_of, **given))
    settings = {key: getattr(extra, key) for key in given if key in ("mode", "nested_sandboxes")}
    return joined(policy.model_copy(update=settings), extra)


def _flag_of(path: Path) -> str:
    key = path[1] if path[0] == "files" else path[0]
    return f"--{key}".replace("_", "-").removesuffix("s")


def joined(top: Policy, *others: Policy) -> Policy:
    """Lists come from all of them; single settings only from the top one.

    The upload limit is the lowest that any of them sets, so that joining never drops one.
    """
    policies = (top, *others)
    lists = {key: sum((getattr(each, key) for each in policies), ()) for key in _LISTS}
    secrets = {name: each.secrets[name] for each in reversed(policies) for name in each.secrets}
    upload = min(filter(None, (each.limits.upload for each in policies)), default=None)
    sections = {
        "secrets": secrets,
        "files": _joined_files([each.files for each in policies]),
        "limits": top.limits.model_copy(update={"upload": upload}),
    }
    policy = top.model_copy(update={**lists, **sections, "extends": (), "presets": ()})
    policy._policy_files = sum((each._policy_files for each in policies), ())
    check_publications(policy.publish, policy.allow)
    return policy


def _joined_files(sections: list[Files]) -> Files:
    writes = [each.write for each in sections if each.write is not None]
    return Files.model_construct(
        write=sum(writes, ()) if writes else None,
        read_only=sum((each.read_only for each in sections), ()),
        hide=sum((each.hide for each in sections), ()),
    )


class _Joiner:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def load(self, path: str, chain: tuple[str, ...]) -> Policy:
        own_file = anchored(path)
        self._seen.add(os.path.realpath(path))
        policy, where = parse_policy(read_policy_file(path), path)
        policy._own_file = own_file
        policy._policy_files = (policy._own_file,)
        return self.flatten(policy, os.path.dirname(path), where, (*chain, os.path.realpath(path)))

    def flatten(
        self, policy: Policy, folder: str, where: Callable[[Path], str], chain: tuple[str, ...]
    ) -> Policy:
        others = []
        for index, entry in enumerate(policy.extends):
            path = os.path.join(folder, os.path.expanduser(entry.strip()))
            place = f"{where(('extends', index))}: extends {printable(path)}"
            if "\0" in path or not os.path.isfile(path):
                raise PolicyError(f"{place}: no such file; paths are relative to this policy")
            if os.path.realpath(path) in chain:
                raise PolicyError(f"{place}: the policies extend each other in a circle; cut it")
            if os.path.realpath(path) not in self._seen:
                if len(self._seen) >= MAX_FILES:
                    raise PolicyError(f"{place}: more than {MAX_FILES} files; merge some")
                others.append(self.load(path, chain))
        for name in policy.presets:
            if name not in self._seen:
                self._seen.add(name)
                others.append(parse_policy(preset_text(name), f"preset {name}")[0])
        return joined(policy, *others)


def chosen_policy(choice: PolicyChoice) -> Policy:
    """The policy that a command's options add up to."""
    files = {"write": choice.write, "read_only": choice.read_only, "hide": choice.hide}
    return with_flags(
        loaded(choice.policy),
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
    )


def _inspected_hosts(policy: Policy) -> set[str]:
    rules = (rule for rule in (*policy.allow, *policy.deny) if rule.is_inspected)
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
    is_used = {"fake_ip_ranges": policy.fake_ip_ranges, "files": policy.files.model_dump()}
    unused = {key for key in is_used if not is_used[key]}
    return "sha256:" + hashlib.sha256(policy.model_dump_json(exclude=unused).encode()).hexdigest()


def plan_of(policy: Policy, ceiling: PolicySource | None = None) -> Plan:
    if ceiling is not None:
        return under_ceiling(plan_of(policy), plan_of(loaded(ceiling)))
    has_password = isinstance(policy.proxy, Proxy) and policy.proxy.credentials
    return Plan(
        rulebook=rulebook_of(policy),
        mode=policy.mode,
        publish=policy.publish,
        unix_sockets=policy.unix_sockets,
        file_rules=FileRules(policy.files.write, policy.files.read_only, policy.files.hide),
        nested_sandboxes=policy.nested_sandboxes,
        proxy=policy.proxy,
        secrets=_secret_uses(policy),
        inspected_hosts=_inspected_hosts(policy),
        max_connections=policy.limits.connections,
        max_names=policy.limits.names,
        policy_files=policy._policy_files,
        password_files=policy._policy_files if has_password else (),
        own_file=policy._own_file,
        digest=_digest(policy),
    )
