"""From a policy and a run's options to the description of its jail."""

import os
import pwd

from netjail.errors import SetupError
from netjail.jail import account_files, caller, host_sockets, resolver_files
from netjail.jail.spec import JailSpec
from netjail.options import Options
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies, Proxy
from netjail.text import quoted


def describe_jail(
    plan: Plan, options: Options, proxies: Proxies, read_only: list[str], has_terminal: bool
) -> JailSpec:
    given = options.environment
    environment = proxies.scrubbed(caller.environment() if given is None else given)
    uid, gid, groups = os.geteuid(), os.getegid(), None
    if options.user is not None:
        user = _account(options.user)
        uid, gid, groups = user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)
        environment |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
    files = resolver_files.jail_files() | account_files.jail_files(uid)
    if isinstance(plan.proxy, Proxy) and plan.proxy.credentials:
        files |= dict.fromkeys(plan.files, "# Hidden by netjail: it holds a password.\n")
    return JailSpec(
        program=options.program or options.command[0],
        command=options.command,
        environment=environment,
        uid=uid,
        gid=gid,
        groups=groups,
        files=files,
        read_only=read_only,
        host_sockets=host_sockets.existing(),
        open_sockets=list(map(host_sockets.find_listed, plan.unix_sockets)),
        nested_sandboxes=plan.nested_sandboxes,
        has_terminal=has_terminal,
    )


def _account(name: str) -> pwd.struct_passwd:
    if os.geteuid() != 0:
        raise SetupError("--user needs root; leave it out to run as yourself")
    try:
        return pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, OverflowError):
        raise SetupError(f"--user: there is no user {quoted(name)}; see getent passwd") from None
