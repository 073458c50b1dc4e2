"""Secrets: the jail holds placeholders, and the real values go only into request headers."""

import binascii
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from netjail.errors import SetupError
from netjail.policy.index import RuleIndex
from netjail.policy.plan import MIN_SECRET_LENGTH, SecretUse, default_placeholder, mask_for
from netjail.policy.precedence import covering_rule
from netjail.policy.target import Target
from netjail.wire.http import Headers

_MAX_BASIC_FIELDS = 4  # each is one more search of the whole answer; the rest keep the placeholder
_MAX_BASIC_EXTRA_BYTES = 1024  # beside the secrets, since each escaped form of a field is kept
_CREDENTIAL_HEADER = re.compile(rb"authorization|(?:api|access|subscription)[-_]?key|token$|secret")
_CREDENTIAL_PARAMETER = re.compile(
    r"(?:^|[&;])(?:key|api[-_]?key|(?:(?:access|auth|private|oauth)[-_]?)?token|sig|[\w-]*signature)=",
    re.IGNORECASE,
)
_BLANK_PASSWORDS = (b"", b"x-oauth-basic")


@dataclass(frozen=True)
class Credential:
    value: bytes = field(repr=False)
    placeholder: bytes
    mask: bytes  # as long as the value, for a server's echo of it
    hosts: RuleIndex
    is_required: bool
    sent_only_to: RuleIndex | None = None  # elsewhere in `hosts` it is guarded, but not sent
    is_withheld: bool = False  # from the target that `at` was given
    is_set: bool = True

    def at(self, target: Target) -> "Credential":
        is_sent = self.sent_only_to is None or covering_rule(self.sent_only_to, target)
        return self if is_sent else replace(self, is_withheld=True)


Named = Collection[tuple[str, Credential]]


def open_vault(
    secrets: Mapping[str, SecretUse], environment: Mapping[str, str]
) -> dict[str, Credential]:
    vault = {}
    for name, secret in secrets.items():
        value = environment.get(name, "").strip()
        if not value and secret.is_optional:
            vault[name] = _unset(secret)
            continue
        if not value:
            raise SetupError(f"the secret {name} is not set; export it, or take it out of secrets")
        if len(value) < MIN_SECRET_LENGTH or not (value.isascii() and value.isprintable()):
            raise SetupError(
                f"the secret {name} must be {MIN_SECRET_LENGTH} or more printable ASCII "
                "characters, to fit a header and be told from other text; check its value"
            )
        placeholder = secret.placeholder
        # In a jail within a jail, the value is the outer one's placeholder.
        if value in placeholder and placeholder != default_placeholder(name):
            raise SetupError(f"the placeholder of {name} holds its real value; make one up")
        mask = mask_for(placeholder, len(value))
        vault[name] = Credential(
            value.encode(),
            placeholder.encode(),
            mask.encode(),
            secret.hosts,
            secret.is_required,
            secret.sent_only_to,
        )
    return vault


def _unset(secret: SecretUse) -> Credential:
    """There is nothing to send, but a later caller's value is still hidden."""
    nothing, is_required = secret.placeholder.encode(), secret.is_required_if_unset
    return Credential(nothing, nothing, nothing, secret.hosts, is_required, is_set=False)


def other_values(
    vault: Mapping[str, Credential], environment: Mapping[str, str]
) -> Iterator[tuple[str, Credential]]:
    """A later command's caller may hold a newer value. It is never sent, but it is as secret."""
    for name, credential in vault.items():
        value = os.fsencode(environment.get(name, "").strip())
        if len(value) >= MIN_SECRET_LENGTH and value != credential.placeholder:
            yield name, replace(credential, value=value, is_set=True)


def jail_environment(secrets: Named, environment: Mapping[str, str]) -> dict[str, str]:
    """With placeholders, also where another variable repeats a secret."""
    hidden = {name: with_placeholders(secrets, text) for name, text in environment.items()}
    return hidden | {name: each.placeholder.decode() for name, each in secrets if each.is_set}


def with_placeholders(secrets: Named, text: str) -> str:
    for _, credential in sorted(secrets, key=lambda each: -len(each[1].value)):
        text = text.replace(os.fsdecode(credential.value), credential.placeholder.decode())
    return text


def check_arguments(secrets: Named, arguments: Sequence[str]) -> None:
    for name, credential in secrets:
        if credential.is_set and any(credential.value in os.fsencode(word) for word in arguments):
            raise SetupError(
                f"the value of {name} is in the command line, where the jail could read it; "
                f"let the jail expand the variable, as in: sh -c '... ${name}'"
            )


def swap_in(
    credentials: Sequence[Credential], headers: Headers
) -> tuple[Headers, dict[bytes, bytes]]:
    """The headers with real values, and what to swap back should the server echo them."""
    swaps = dict(pair for credential in credentials for pair in _echoes(credential))
    swapped, most_swaps = [], len(swaps) + _MAX_BASIC_FIELDS
    longest = _MAX_BASIC_EXTRA_BYTES + 2 * sum(len(each.value) for each in credentials)
    for name, value in headers:
        if name != b"host" and not name.startswith(b":"):
            basic = _basic(value) if len(swaps) < most_swaps else None
            if (
                basic
                and (real := _with_values(credentials, basic)) != basic
                and len(real) <= longest
            ):
                swaps[b64encode(real)] = b64encode(_with_masks(credentials, real))
                value = b"Basic " + b64encode(real)
            value = _with_values(credentials, value)
        swapped.append((name, value))
    return swapped, swaps


def brings_other_credentials(
    credentials: Sequence[Credential], headers: Headers, query: str
) -> bool:
    ours = {form for each in credentials for form in (each.placeholder, each.mask)}
    return bool(_CREDENTIAL_PARAMETER.search(query)) or any(
        _CREDENTIAL_HEADER.search(name) and value and _password(value) not in ours
        for name, value in headers
    )


def _with_values(credentials: Sequence[Credential], text: bytes) -> bytes:
    for credential in (each for each in credentials if not each.is_withheld):
        # A client may send back what it was echoed. The mask may start with the placeholder.
        text = text.replace(credential.mask, credential.placeholder)
        text = text.replace(credential.placeholder, credential.value)
    return text


def _with_masks(credentials: Sequence[Credential], text: bytes) -> bytes:
    for credential in sorted(credentials, key=lambda each: -len(each.value)):
        text = text.replace(credential.value, credential.mask)
    return text


def _basic(value: bytes) -> bytes | None:
    if value[:6].lower() != b"basic ":
        return None
    try:
        return b64decode(value[6:].strip(), validate=True)
    except binascii.Error:
        return None


def _password(value: bytes) -> bytes:
    if basic := _basic(value):
        user, _, password = basic.partition(b":")
        return user if password in _BLANK_PASSWORDS else password
    return re.sub(rb"^[A-Za-z-]{1,12} +", b"", value)  # a scheme, such as Bearer


def _echoes(credential: Credential) -> Iterator[tuple[bytes, bytes]]:
    """The value itself, and its three alignments in Base64, as Basic credentials hold it."""
    yield credential.value, credential.mask
    for offset in range(3):
        whole = slice(offset, offset + (len(credential.value) - offset) // 3 * 3)
        if len(encoded := b64encode(credential.value[whole])) >= MIN_SECRET_LENGTH:
            yield encoded, b64encode(credential.mask[whole])
