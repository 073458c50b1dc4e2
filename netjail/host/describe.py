"""From a policy and a run's options to the descriptions of its jail and its command."""

import os
import pwd
from collections.abc import Mapping

from netjail.errors import SetupError
from netjail.host import etc_files, unix_sockets
from netjail.host.files import protection
from netjail.host.jail_files import JailFiles
from netjail.host.options import Options
from netjail.jail.command_messages import ExecSpec
from netjail.jail.messages import Access, Guard, JailSpec, Layer, Protection, Role
from netjail.linux import caller
from netjail.linux.paths import working_folder
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies
from netjail.text import quoted


def describe_jail(
    plan: Plan,
    options: Options,
    environment: Mapping[str, str],
    host_files: JailFiles,
    trust_files: Mapping[str, str],
    stored: list[Layer],
) -> JailSpec:
    uid, gid, groups = jail_ids(options)
    view, find = host_files.view, host_files.view.resolver.find
    resolver_texts = etc_files.resolver_files()
    texts = resolver_texts | etc_files.account_files(uid) | dict(trust_files)
    # The host replaces these now and then, which takes their covers away.
    renewed = {path: texts[path] for path in (*resolver_texts, *trust_files) if find(path).mode}
    guards = protection.guards(view)
    guards += (Guard(path, Access.HIDE, text, Role.SYSTEM, False) for path, text in renewed.items())
    folder_named = view.resolver.folder_named
    return JailSpec(
        uid=uid,
        gid=gid,
        groups=groups,
        files={find(path).path: text for path, text in texts.items()},
        ceiling=view.ceiling,
        layers=sorted([*view.layers(), *stored], key=lambda layer: layer.path),
        way=view.way(),
        protection=Protection(
            guards,
            protection.listed_folders(view),
            protection.workspaces(view),
            can_lift_covers=plan.nested_sandboxes,
            takes_later_mounts=not (view.has_rules or host_files.secrets.files),
            uid=uid,
            start=working_folder(),
        ),
        host_sockets=unix_sockets.existing(),
        open_sockets=[socket.path for socket in host_files.sockets.values()],
        folders_in_use=[folder_named(environment.get(name)) for name in ("HOME", "TMPDIR")],
        runtime_folder=folder_named(environment.get("XDG_RUNTIME_DIR")),
        nested_sandboxes=plan.nested_sandboxes,
        shows_terminal=bool(options.command),
    )


def describe_command(
    options: Options, environment: dict[str, str], inheritance: caller.Inheritance
) -> ExecSpec:
    """The first, which gets what netjail itself was handed."""
    handed = (each for each in inheritance.descriptors if each not in options.log_fds)
    return ExecSpec(
        program=options.program or options.command[0],
        arguments=options.command,
        environment=environment,
        folder=working_folder(),
        umask=caller.umask(),
        limits=inheritance.limits,
        descriptors=[each for each in handed if not caller.is_a_ring(each)],
        ignored_signals=list(inheritance.ignored_signals),
        terminal=None,
        blocked_signals=list(inheritance.blocked_signals),
    )


def callers_environment(options: Options, proxies: Proxies) -> dict[str, str]:
    """It still holds the secrets."""
    given = caller.environment() if options.environment is None else options.environment
    return proxies.scrubbed(given) | user_variables(options)


def user_variables(options: Options) -> dict[str, str]:
    if options.user is None:
        return {}
    user = _account(options.user)
    return {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}


def jail_ids(options: Options) -> caller.Ids:
    if options.user is None:
        return os.geteuid(), os.getegid(), None
    user = _account(options.user)
    return user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)


def _account(name: str) -> pwd.struct_passwd:
    if os.geteuid() != 0:
        raise SetupError("--user needs root; leave it out to run as yourself")
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise SetupError(f"--user: there is no user {quoted(name)}; see getent passwd") from None
