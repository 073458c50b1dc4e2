"""The processes that are forked before the command line is even parsed."""

import os
import pickle
import signal
from importlib import import_module
from typing import TYPE_CHECKING, Any

from netjail.errors import PolicyError, SetupError
from netjail.jail import linux
from netjail.jail.channel import Channel, fork
from netjail.jail.diagnosis import diagnose
from netjail.jail.launch import Jail
from netjail.jail.steps import Step, StepFailed, step

if TYPE_CHECKING:
    from netjail.policy.plan import Plan

_NEEDED_BY_BOTH = ("netjail.policy.plan", "importlib.metadata", "dataclasses", "hashlib", "uuid")


class HeadStart:
    def __init__(self, not_for_the_jail: list[int], loads_policy: bool) -> None:
        self.jail = Jail(not_for_the_jail)
        self.loader = PolicyLoader() if loads_policy else None

    def close(self) -> None:
        if self.loader:
            self.loader.close()
        self.jail.close()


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

    def load(self, given: dict[str, Any]) -> "Plan":
        try:
            self._channel.send("load", given)
            self._channel.receive()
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
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        self._channel.close()
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # spares a search of every package
        from netjail.policy.model import Policy, plan_of, policy_from_options

        Policy()  # builds the validators while the request is on its way
        result: Plan | PolicyError
        try:
            result = plan_of(policy_from_options(supervisor.receive().body))
        except PolicyError as error:
            result = error
        supervisor.send("loaded")
        supervisor.socket.sendall(pickle.dumps(result))
