"""What `netjail why` says beyond the refusals: what is closed unseen, and by an outer jail."""

import asyncio
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from netjail.host.control import MAX_WHY_BYTES, WHY_NAME
from netjail.host.files.summary import WATCHED, summary
from netjail.host.files.view import FileView
from netjail.host.machine import is_in_a_jail
from netjail.jail.messages import JailSpec
from netjail.linux.mounts import is_within
from netjail.linux.paths import Resolver, working_folder
from netjail.policy.plan import Plan
from netjail.relay.ca_settings import AUTHORITY_FILE
from netjail.text import printable

_MAX_PORTS_SHOWN = _MAX_MISSING_SHOWN = 5

_PATIENCE_SECONDS = 5.0


def restrictions(
    plan: Plan, spec: JailSpec, environment: Mapping[str, str], view: FileView
) -> Iterator[str]:
    yield from _agents(spec, environment)
    if paths := list(summary(view, is_for_the_jail=True)):
        yield (
            "Files are limited, and the longest path that fits decides. To open one, add it to "
            "write under files in the policy, or take it out of read_only or hide:"
        )
        missing = [line for line in paths if line.endswith(f"({WATCHED})")]
        folded = missing if len(missing) > _MAX_MISSING_SHOWN else []
        yield from (f"  {line}" for line in paths if line not in folded)
        if folded:
            yield f"  and {len(folded)} missing paths; netjail check --show lists them"
    if not plan.nested_sandboxes:
        yield (
            "Mounting is closed, so bubblewrap and the sandboxes of coding agents cannot start. "
            "To open it, add to the policy: nested_sandboxes: true"
        )
    for path in filter(_is_in_the_project, plan.policy_files):
        yield (
            f"The policy {printable(path)} is read-only, so git fails if a checkout or a merge "
            "must replace it. Keep the policy outside the repository."
        )
    if plan.inspected_hosts:
        yield (
            "Some hosts are inspected, so a tool with a CA setting of its own, such as npm's "
            f"cafile or kubectl's, must also trust {AUTHORITY_FILE}. REQUESTS_CA_BUNDLE is set, "
            "and outranks Session.verify in Python's requests; pass verify= with each request."
        )


def unpublished(ports: set[int]) -> Iterator[str]:
    for port in sorted(ports)[-_MAX_PORTS_SHOWN:]:
        yield (
            f"The jail listens on port {port}, where the host cannot reach it, as a browser must "
            f"after a login. To open it, use --publish {port}, or: netjail publish JAIL {port}"
        )


def _agents(spec: JailSpec, environment: Mapping[str, str]) -> Iterator[str]:
    closed = set(spec.host_sockets) - set(spec.open_sockets)
    ssh = os.path.realpath(environment.get("SSH_AUTH_SOCK") or "/")
    if ssh in closed and Path(ssh).is_socket():
        yield "The host's ssh-agent is closed. To open it, add: unix_sockets: [$SSH_AUTH_SOCK]"
    for path in sorted(closed):
        if os.path.basename(path) == "S.gpg-agent" and os.access(path, os.W_OK):
            entry = f"unix_sockets: [{printable(path)}]"
            yield f"The host's gpg-agent is closed. To open it, add: {entry}"


def _is_in_the_project(path: str) -> bool:
    top = Resolver().checkout_of(working_folder())
    return top is not None and is_within(path, top)


async def ask_outer_jail() -> str:
    if not is_in_a_jail():
        return ""  # any user could have bound the name
    loop, answer = asyncio.get_running_loop(), b""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as outer:
        outer.setblocking(False)
        outer.connect(WHY_NAME)
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while more := await loop.sock_recv(outer, MAX_WHY_BYTES - len(answer)):
                answer += more
    return answer.decode(errors="replace")
