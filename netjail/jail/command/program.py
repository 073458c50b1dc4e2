"""The last step of every command's process: it becomes the user's program."""

import errno
import os
import warnings  # noqa: F401  (os.get_exec_path imports it, and by then the mounts have changed)

from netjail.errors import EXIT_CANNOT_RUN, EXIT_NOT_FOUND
from netjail.jail.command.interpreter import Interpreter
from netjail.jail.command_messages import ExecSpec


def become(command: ExecSpec, interpreter: Interpreter, exec_errors: int) -> None:
    """`exec_errors` gets the errno of a failure. A good exec closes it with nothing written."""
    try:
        _execute(command.program, command.arguments, command.environment, interpreter)
    except OSError as error:
        os.write(exec_errors, bytes([error.errno or errno.ENOEXEC]))
        os._exit(EXIT_NOT_FOUND if error.errno == errno.ENOENT else EXIT_CANNOT_RUN)


def _execute(
    program: str, command: list[str], environment: dict[str, str], interpreter: Interpreter
) -> None:
    if "/" not in program:
        # Unlike execvp, pass over folders that the user cannot search: "not found" says more.
        candidates = [os.path.join(folder, program) for folder in os.get_exec_path(environment)]
        found = [path for path in candidates if os.path.isfile(path)]
        if not found:
            raise FileNotFoundError(errno.ENOENT, "")
        program = next((path for path in found if os.access(path, os.X_OK)), found[0])
    try:
        interpreter.execve(program, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # As a shell would.
        interpreter.execve("/bin/sh", ["sh", program, *command[1:]], environment)
