"""One run from start to end."""

import asyncio
import errno
import gc
import os
import resource
import signal
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import uvloop

from netjail.audit.announcer import Announcer
from netjail.audit.console import Console
from netjail.audit.log import Log, open_log
from netjail.audit.recorder import Recorder
from netjail.errors import SetupError
from netjail.host.control.server import ControlServer
from netjail.host.describe import describe_command, describe_jail
from netjail.host.diagnosis import diagnose
from netjail.host.guarded_files import GuardedFiles
from netjail.host.jail_handle import JailHandle
from netjail.host.job_control import JobControl, Terminal
from netjail.host.network import Network
from netjail.host.no_new_code import forbid_loading_code
from netjail.host.options import Options
from netjail.host.unix_sockets import socket_warnings
from netjail.jail.messages import Executed, Exited, Stopped, Typed
from netjail.linux.steps import Step, StepFailed, step
from netjail.policy.plan import Plan
from netjail.policy.proxy import Proxies
from netjail.text import quoted
from netjail.version import VERSION


class Outcome(NamedTuple):
    status: int  # negative for a signal, as in subprocess
    blocked: int


def supervise(
    jail: JailHandle, plan: Plan, options: Options, attach: Callable[["Run"], None] | None = None
) -> Outcome:
    """Run the command in the jail. Raises SetupError if that cannot be done as promised.

    `attach` is called before anything happens, for those who want to follow or steer the run.
    """
    console = Console()
    # Every connection takes two descriptors. The jail was forked earlier and keeps its own limit.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    try:
        with step(Step.SUPERVISOR):
            loop = uvloop.new_event_loop()
            return loop.run_until_complete(Run(jail, plan, options, console).main(attach))
    except StepFailed as failure:
        raise diagnose(failure) from None
    finally:
        jail.close()
        console.close()


class Run:
    def __init__(self, jail: JailHandle, plan: Plan, options: Options, console: Console) -> None:
        self._jail = jail
        self._plan = plan
        self._options = options
        self.console = console
        self.recorder = Recorder()
        self._terminal = Terminal()
        self._over = asyncio.Event()
        self._failure: SetupError | None = None
        self._status = -signal.SIGKILL.value
        self._left = 0
        self.on_exec: Callable[[int], None] = self._explain_exec  # given an errno, or 0

    async def main(self, attach: Callable[["Run"], None] | None) -> Outcome:
        jail, recorder = self._jail, self.recorder
        asyncio.get_running_loop().set_exception_handler(self._on_bug)
        if self._options.log is not None:
            self.add_log(open_log(self._options.log), self._options.log, self.console.say)
        if attach:
            attach(self)
        guarded = GuardedFiles(self._plan.files, self._options.log)
        proxies = Proxies.choose(self._plan.proxy, os.environ)
        command = describe_command(self._options, proxies, self._terminal.exists())
        spec = describe_jail(self._plan, self._options, command.environment, guarded.paths)
        for warning in socket_warnings(spec.open_sockets):
            self.console.say(warning)
        network = Network(jail, self._plan, proxies, recorder)
        if not self._options.quiet:
            announcer = Announcer(self.console.say, self._terminal.is_raw, lambda: network.rulebook)
            recorder.listeners.append(announcer)
        await network.build(spec, command)
        control = ControlServer(network, recorder, self._plan, self._options)
        await control.start()
        self._record_start()
        guarding = asyncio.create_task(self._guard(guarded, spec.files))
        try:
            network.publish()
            if not self._over.is_set():
                await self._run_command()
            guarding.cancel()
            await network.finish()
        except SetupError as failure:  # the log must still be closed
            self.fail(diagnose(failure) if isinstance(failure, StepFailed) else failure)
        self._record_exit()
        await control.finish()
        for log in recorder.logs:
            await log.flush()
        if complaints := [str(each) for each in (self._failure, guarded.complaint()) if each]:
            raise SetupError("\n".join(complaints))
        return Outcome(self._status, recorder.blocked)

    def add_log(self, descriptor: int, name: str, warn: Callable[[str], None]) -> Log:
        log = Log(descriptor, name, warn, self.fail)
        self.recorder.add_log(log)
        return log

    def end(self) -> None:
        """Kill the command and all that it started."""
        self._over.set()

    async def _run_command(self) -> None:
        jail, loop = self._jail, asyncio.get_running_loop()
        job = JobControl(jail.command_pid, self._terminal, self._options.lends_terminal)
        job.start(jail.inheritance.ignored_signals)
        jail.inheritance.release_descriptors(keep=(2,))
        loop.add_reader(jail.init.socket.fileno(), self._on_message, job)
        forbid_loading_code()
        gc.freeze()
        gc.enable()
        jail.start()
        try:
            await self._over.wait()
            loop.remove_reader(jail.init.socket.fileno())
            jail.end_processes()
        finally:
            job.finish()

    async def _guard(self, guarded: GuardedFiles, hidden: Collection[str]) -> None:
        try:
            await guarded.watch(self._jail, hidden, self.console.say)
        except SetupError as failure:
            self.fail(failure)

    def _on_message(self, job: JobControl) -> None:
        if self._over.is_set():
            return
        try:
            message = self._jail.init.receive(Typed, Stopped, Executed, Exited).message
        except (EOFError, StepFailed):
            self.fail(SetupError("the jail's init process was killed from outside; run it again"))
            return
        match message:
            case Typed(number):
                job.on_typed(number)
            case Stopped(number):
                job.on_stopped(number)
            case Executed(code):
                self.on_exec(code)
            case Exited(status, leftover_processes):
                self._status, self._left = status, leftover_processes
                self._over.set()

    def fail(self, failure: SetupError) -> None:
        """End the command: it must not run unrecorded or unwatched."""
        self._failure = self._failure or failure
        self._over.set()

    def _explain_exec(self, code: int) -> None:
        program = quoted(self._options.command[0])
        if code == errno.ENOENT:
            self.console.say(f"cannot run {program}: not found; check its name, #! line and PATH")
        elif code:
            self.console.say(
                f"cannot run {program}: {os.strerror(code)}; check that it is executable"
            )

    def _on_bug(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        problem = context.get("exception") or context["message"]
        self.console.say(f"internal error, which ended one connection; please report: {problem!r}")

    def _record_start(self) -> None:
        self.recorder.note(
            "start",
            netjail=VERSION,
            name=self._options.name,
            program=self._options.command[0],  # arguments may hold secrets
            mode=self._plan.mode,
            policy_hash=self._plan.digest,
            unix_sockets="landlock" if self._jail.has_landlock else "mounts",
        )

    def _record_exit(self) -> None:
        recorder = self.recorder
        recorder.flush()
        recorder.note(
            "exit",
            status=self._status if self._status >= 0 else None,
            signal=-self._status if self._status < 0 else None,
            allowed=recorder.allowed,
            blocked=recorder.blocked,
            would_block=recorder.would_block,
            left=self._left,
        )
