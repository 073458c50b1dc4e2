"""The last steps of the process that becomes the command."""

import errno
import os
import warnings  # noqa: F401  (os.get_exec_path imports it, and by then the mounts have changed)

from netjail.jail import identity, landlock, seccomp
from netjail.jail.caller import Inheritance
from netjail.jail.channel import Channel
from netjail.jail.spec import JailSpec

EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127


def main(supervisor: Channel, spec: JailSpec, inheritance: Inheritance, exec_errors: int) -> None:
    os.setpgid(0, 0)  # or `kill 0` would reach the caller's whole process group
    identity.drop_privileges(spec)
    # Landlock forbids mounting, so it cannot be had together with nested sandboxes.
    has_landlock = not spec.nested_sandboxes and landlock.close_host_sockets(spec.open_sockets)
    seccomp.install(allow_mounts=spec.nested_sandboxes)
    supervisor.send("ready", has_landlock)
    supervisor.receive()
    inheritance.restore_signals()
    try:
        _execute(spec.program, spec.command, spec.environment)
    except OSError as error:
        os.write(exec_errors, bytes([error.errno or errno.ENOEXEC]))
        os._exit(EXIT_NOT_FOUND if error.errno == errno.ENOENT else EXIT_CANNOT_RUN)


def _execute(program: str, command: list[str], environment: dict[str, str]) -> None:
    if "/" not in program:
        # Unlike execvp, pass over folders that the user cannot search: "not found" says more.
        candidates = [os.path.join(folder, program) for folder in os.get_exec_path(environment)]
        found = [path for path in candidates if os.path.isfile(path)]
        if not found:
            raise FileNotFoundError(errno.ENOENT, "")
        program = next((path for path in found if os.access(path, os.X_OK)), found[0])
    try:
        os.execve(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["sh", program, *command[1:]], environment)  # as a shell would
