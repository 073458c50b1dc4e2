"""The processes that are forked before the command line is even parsed."""

import os
import pickle
import signal
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from netjail.config.choice import PolicyChoice
from netjail.errors import PolicyError, SetupError
from netjail.host.diagnosis import diagnose
from netjail.host.jail_handle import JailHandle
from netjail.linux import calls
from netjail.linux.caller import exit_as, occupy_closed_streams
from netjail.linux.channel import Channel, fork
from netjail.linux.steps import Step, StepFailed, step

if TYPE_CHECKING:
    from netjail.policy.plan import Plan

_NEEDED_BY_BOTH = ("netjail.policy.plan", "importlib.metadata", "dataclasses", "hashlib", "uuid")


class _Loaded(NamedTuple):
    """A pickled plan, or the error, follows."""


class EarlyStart:
    def __init__(self, not_for_the_jail: list[int], loads_policy: bool) -> None:
        self.not_for_the_jail = not_for_the_jail
        self.jail = JailHandle(not_for_the_jail)
        self.loader = PolicyLoader() if loads_policy else None

    def close(self) -> None:
        if self.loader:
            self.loader.close()
        self.jail.close()


def go_to_background() -> int:
    """Returns only in a child, with a pipe for the jail's id. The parent prints that, and exits."""
    occupy_closed_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        with step(Step.PROCESS):
            reading, writing = os.pipe()
            child = os.fork()
    except StepFailed as failure:
        raise diagnose(failure) from None
    if child:
        os.close(writing)
        _await_jail(child, reading)
    os.close(reading)
    os.setsid()
    return writing


def _await_jail(child: int, pipe: int) -> NoReturn:
    if jail_id := os.read(pipe, 64):
        with suppress(OSError):  # the jail has its name, and `ps` lists it
            os.write(1, jail_id + b"\n")
        os._exit(0)
    exit_as(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))  # it has said why


class PolicyLoader:
    """pydantic and PyYAML are half of `run`'s imports.

    In a process of their own they load on another core, and their memory is not held afterwards.
    """

    def __init__(self) -> None:
        for name in _NEEDED_BY_BOTH:  # once, while the jail's processes have the other core
            import_module(name)
        try:
            with step(Step.PROCESS):
                self._channel, theirs = Channel.pair()
                self._pid = fork(theirs, lambda: self._serve(theirs))
        except StepFailed as failure:
            raise diagnose(failure) from None
        theirs.close()

    def load(self, choice: PolicyChoice) -> "Plan":
        try:
            self._channel.send(choice)
            self._channel.receive(_Loaded)
            with self._channel.socket.makefile("rb") as answer:
                result: Plan | PolicyError = pickle.load(answer)  # before any command exists
        except (EOFError, pickle.UnpicklingError):
            raise SetupError("the process that reads the policy was killed; run it again") from None
        finally:
            self.close()
        if isinstance(result, PolicyError):
            raise result
        return result

    def close(self) -> None:
        if self._pid:
            self._channel.close()
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0

    def _serve(self, supervisor: Channel) -> None:
        calls.prctl(calls.PR_SET_PDEATHSIG, signal.SIGKILL)
        self._channel.close()
        from netjail.config.model import chosen_policy, plan_of

        result: Plan | PolicyError
        try:
            choice = supervisor.receive(PolicyChoice).message
            result = plan_of(chosen_policy(choice), choice.ceiling)
        except PolicyError as error:
            result = error
        supervisor.send(_Loaded())
        supervisor.socket.sendall(pickle.dumps(result))
