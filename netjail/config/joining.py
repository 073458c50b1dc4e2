"""How the sections of several policies become one, with nothing that tightens left behind.

Policies are *peers* when they are named side by side. A policy outranks the *bases* it extends.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from netjail.config.document import MAX_PATHS, TOO_MANY_PATHS
from netjail.config.fields import Env, Files, Limits, Secret
from netjail.errors import PolicyError
from netjail.policy.index import RuleIndex
from netjail.policy.plan import HOMES
from netjail.policy.review import denial_of

_Entry = TypeVar("_Entry", bound=Hashable)
Secrets = Mapping[str, Secret]


def each_once(lists: Iterable[Iterable[_Entry]]) -> tuple[_Entry, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(lists)))


def joined_files(sections: Sequence[Files], also_hidden: tuple[str, ...] = ()) -> Files:
    writes = [each.write for each in sections if each.write is not None]
    files = Files.model_construct(
        write=sum(writes, ()) if writes else None,
        read_only=sum((each.read_only for each in sections), ()),
        hide=sum((each.hide for each in sections), ()) + also_hidden,
        draft=each_once(each.draft for each in sections),
        home=min((each.home for each in sections if each.home), key=HOMES.index, default=None),
        copy_in=each_once(each.copy_in for each in sections),
    )
    if sum(len(set(paths)) for _, paths in files if isinstance(paths, tuple)) > MAX_PATHS:
        raise PolicyError(f"files: {TOO_MANY_PATHS}")
    return files


def joined_env(sections: Sequence[Env], are_peers: bool) -> Env:
    """Of two values for one variable, that of the first holds, unless they are peers."""
    values: dict[str, str] = {}
    for name, value in (pair for each in sections for pair in each.set.items()):
        if values.setdefault(name, value) != value and are_peers:
            raise PolicyError(f"env: two policies set {name} to different values; keep one")
    keeps = [each.keep for each in sections if each.keep is not None]
    return Env.model_construct(
        keep=each_once(keeps) if keeps else None,
        drop=each_once(each.drop for each in sections),
        set=values,
    )


def lowest_limits(sections: Sequence[Limits]) -> Limits:
    """Of those that are written. A default would keep any of them from raising a limit."""
    lowest = {
        key: min(getattr(each, key) for each in sections if key in each.model_fields_set)
        for key in each_once(each.model_fields_set for each in sections)
    }
    return Limits.model_construct(**lowest)


def secrets_of_peers(peers: Sequence[Secrets]) -> dict[str, Secret]:
    return {
        name: Secret.model_construct(
            hosts=each_once(each.hosts for each in namesakes),
            require=any(each.require for each in namesakes),
            from_file=_agreed(name, "from_file", namesakes),
            also_in=each_once(each.also_in for each in namesakes),
            placeholder=_agreed(name, "placeholder", namesakes),
            optional=all(each.optional for each in namesakes),
            allow_if_unset=each_once(each.allow_if_unset for each in namesakes),
        )
        for name, namesakes in _by_name(peers).items()
    }


def secrets_by_rank(ranked: Sequence[Secrets]) -> tuple[dict[str, Secret], tuple[str, ...]]:
    """The first to name a secret says where it comes from and where it goes.

    Also returns the files from which the others would have read it, which must stay out of sight.
    """
    secrets, unread = {}, []
    by_name = _by_name(ranked)
    for name in each_once(reversed(ranked)):  # the policy's hash depends on this order
        first, *others = by_name[name]
        for other in others:
            _check_still_required(name, first, other)
            first = first.model_copy(
                update={
                    "require": first.require or other.require,
                    "also_in": each_once((first.also_in, other.also_in)),
                    "optional": first.optional and (other.optional or not other.require),
                }
            )
            if other.from_file and other.from_file not in (first.from_file, *first.also_in):
                unread.append(other.from_file)
        secrets[name] = first
    return secrets, tuple(unread)


def _by_name(sections: Sequence[Secrets]) -> dict[str, list[Secret]]:
    return {name: [each[name] for each in sections if name in each] for name in each_once(sections)}


def _agreed(name: str, key: str, namesakes: Sequence[Secret]) -> str | None:
    values = {getattr(each, key) for each in namesakes} - {None}
    if len(values) > 1:
        raise PolicyError(f"the secret {name} has a different {key} in two policies; keep one")
    return next(iter(values), None)


def _check_still_required(name: str, first: Secret, other: Secret) -> None:
    hosts = RuleIndex(first.hosts)
    for host in other.hosts if other.require else ():
        if not denial_of(host, hosts):  # a secret's hosts are read as deny rules are
            raise PolicyError(
                f"the secret {name} is required at {host} by an extended policy, but is named "
                "again without that host, which would then take any credentials; add the host"
            )
