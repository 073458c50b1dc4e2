"""The steps of the set-up. Every failure is fatal, and names its step."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from netjail.errors import SetupError


class Step(StrEnum):
    PROCESS = "start a process"
    USER_NAMESPACE = "create a user namespace"
    ID_MAP = "map user ids"
    NETWORK_NAMESPACE = "create a network namespace"
    PID_NAMESPACE = "create a PID namespace"
    MOUNT_NAMESPACE = "create a mount namespace"
    LINKS = "set up links and routes"
    SETTINGS = "tune the jail's network"
    BINDINGS = "find the nftables bindings"
    RULESET = "load the nftables ruleset"
    NFLOG = "listen to NFLOG"
    COVERS = "cover the host's sockets and resolver files"
    FILES = "mount the paths that the policy lists"
    PROC = "mount /proc"
    ROOT_COVERS = "hide devices and kernel settings from root"
    TERMINALS = "give the jail terminals of its own"
    KEYRING = "give the jail a keyring of its own"
    WORKING_FOLDER = "enter the working folder"
    PRIVILEGES = "drop privileges"
    LANDLOCK = "apply Landlock"
    LIBSECCOMP = "load libseccomp"
    SECCOMP = "install the seccomp filter"
    COMMAND = "run the command"
    SUPERVISOR = "start the supervisor"


class StepFailed(SetupError):
    """`diagnosis` adds the likely cause and the fix."""

    def __init__(self, step: str, cause: str, code: int | None = None) -> None:
        super().__init__(f"cannot {step}: {cause}")
        self.step, self.cause, self.code = step, cause, code


@contextmanager
def step(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        raise StepFailed(name, f"{subject}{error.strerror or error}", error.errno) from None
