"""One run from start to end."""

import asyncio
import ctypes
import gc
import os
import re
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import uvloop

from netjail.audit.console import Announcer, Console
from netjail.audit.log import Log, Write
from netjail.audit.recorder import Recorder
from netjail.errors import SetupError
from netjail.host import log_outputs
from netjail.host.control.server import ControlServer
from netjail.host.describe import (
    callers_environment,
    describe_command,
    describe_jail,
    jail_ids,
    user_variables,
)
from netjail.host.diagnosis import diagnose
from netjail.host.jail_files import JailFiles
from netjail.host.jail_handle import JailHandle
from netjail.host.job_control import JobControl, Terminal
from netjail.host.lifetime import Lifetime
from netjail.host.network import Network
from netjail.host.options import Options
from netjail.host.spawner import Cleaner, Spawner
from netjail.host.unix_sockets import socket_warnings
from netjail.host.why import restrictions
from netjail.jail.command_messages import cannot_run
from netjail.linux.steps import Step, StepFailed, step
from netjail.linux.system_files import read_system_file
from netjail.policy.plan import Plan, without_secrets
from netjail.policy.proxy import Proxies
from netjail.version import VERSION

if TYPE_CHECKING:
    from netjail.host.stored import Stored


class Outcome(NamedTuple):
    status: int  # negative for a signal, as in subprocess
    blocked: int
    has_timed_out: bool
    draft: str | None  # its name, if it has anything to apply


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
        self.recorder = Recorder(options.labels)
        self._terminal = Terminal()
        self._life = Lifetime(jail, options)
        self._failure: SetupError | None = None
        self._announcer: Announcer | None = None
        self._stored: Stored | None = None
        self.on_exec: Callable[[int], None] = self._explain_exec  # given an errno, or 0
        self.on_ready: Callable[[], None] = lambda: None  # for a jail with no first command

    async def main(self, attach: Callable[["Run"], None] | None) -> Outcome:
        asyncio.get_running_loop().set_exception_handler(self._on_bug)
        await self._build(attach)
        control = ControlServer(self.network, self.recorder, self._plan, self._options, self)
        control.start()
        self.files.listen(self._jail.watcher, self.recorder, self._life.kill)
        self._record_start()
        try:
            try:
                self.network.publish()
                if not self._life.is_killed:
                    await self._live()
            finally:
                self.spawner.is_open = False
            await self.network.finish()
        except SetupError as failure:  # the log must still be closed
            self.fail(failure)
        about_files = self.files.finish()
        self._record_exit(self._complaints(about_files))
        for log in self.recorder.logs:
            await log.flush()
        complaints = self._complaints(about_files)  # the log may have failed meanwhile
        draft = self._stored.finish() if self._stored else None
        await control.finish(complaints)
        if complaints:
            raise SetupError(complaints)
        return Outcome(self._life.status, self.recorder.blocked, self._life.has_timed_out, draft)

    async def _build(self, attach: Callable[["Run"], None] | None) -> None:
        plan, options, say = self._plan, self._options, self.console.say
        with step(Step.WORKING_FOLDER):
            os.getcwd()  # if it is gone, say so before some other step takes the blame
        proxies = Proxies.choose(plan.proxy, os.environ)
        environment = callers_environment(options, proxies)
        ids = jail_ids(options)
        self.files = files = JailFiles(plan, environment, ids, options.folder, say)
        self._plan = plan = without_secrets(plan, files.secrets.unset)
        self._open_logs(files)
        if attach:
            attach(self)
        for warning in *plan.warnings, *files.warnings():
            say(f"warning: {warning}")
        for warning in socket_warnings(list(files.sockets)):
            say(warning)
        self.network = network = Network(self._jail, plan, proxies, self.recorder)
        if not options.quiet:
            terminal = self._terminal
            self._announcer = Announcer(
                say, terminal.is_raw, lambda: network.rulebook, terminal.alert
            )
            self.recorder.listeners.append(self._announcer)
        trust_files, trust_variables = network.set_up_inspection(files, environment, ids)
        if files.view.drafts or files.view.own_home:
            from netjail.host.stored import Stored  # no other policy pays for the import

            self._stored = Stored(plan, options, files, environment, say)
        stored = self._stored.layers if self._stored else []
        spec = describe_jail(plan, options, environment, files, trust_files, stored)
        variables = user_variables(options) | files.variables() | trust_variables
        cleaner = Cleaner(plan, proxies, files, variables)
        cleaner.cleaned(environment, sys.argv)  # the jail can read those, as init's
        await network.build(spec, list(restrictions(plan, spec, environment, files.view)))
        self.spawner = Spawner(self._jail.commands, cleaner, self.recorder)
        if options.command:
            command = describe_command(options, environment, self._jail.inheritance)
            await self._life.prepare(
                await self.spawner.spawn_first(command, self._terminal.exists())
            )

    @property
    def deadline(self) -> float | None:
        return self._life.deadline

    def add_log(self, output: Write, name: str, warn: Callable[[str], None]) -> Log:
        log = Log(output, name, warn, self.fail)
        self.recorder.add_log(log)
        return log

    def stop(self) -> None:
        """End every process after the grace, and sum up."""
        if self._announcer:
            self._announcer.always_sums_up = True
        self._life.stop()

    def end(self) -> None:
        """Kill every process."""
        self._life.kill()

    def _open_logs(self, files: JailFiles) -> None:
        inherited = self._jail.inheritance.descriptors
        for path in dict.fromkeys(self._options.logs):
            self.add_log(log_outputs.open_path(path, inherited, files), path, self.console.say)
        for number in dict.fromkeys(self._options.log_fds):
            output = log_outputs.open_descriptor(number, inherited, files)
            self.add_log(output, f"on descriptor {number}", self.console.say)

    async def _live(self) -> None:
        jail, has_command = self._jail, bool(self._options.command)
        job = JobControl(self._life.command_pid, self._terminal, self._options.lends_terminal)
        if has_command:
            job.start(jail.inheritance.ignored_signals)
        jail.inheritance.release_descriptors(keep=(2,))
        _forbid_loading_code()
        gc.freeze()
        gc.enable()
        try:
            if has_command:
                await self._life.run_command(job, self.on_exec)
            else:
                await self._life.wait_for_stop(self.on_ready)
        except SetupError as failure:  # what was sent must still be put on record
            self.files.take_news()
            if not self.files.has_ended_jail:  # which is why init is gone
                self.fail(failure)
        if self._life.has_timed_out:
            self.console.say(
                f"the command ran past --timeout {self._options.timeout:g}, and was ended"
            )

    def fail(self, failure: SetupError) -> None:
        """End the command: it must not run unrecorded or unwatched."""
        if self._failure is None:
            self._failure = diagnose(failure) if isinstance(failure, StepFailed) else failure
        self._life.kill()

    def _complaints(self, about_files: list[str]) -> str:
        causes = [str(self._failure)] if self._failure else []
        return "\n".join(dict.fromkeys(causes + about_files))

    def _explain_exec(self, code: int) -> None:
        if code:
            self.console.say(cannot_run(self._options.command[0], code))

    def _on_bug(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        problem = context.get("exception") or context["message"]
        self.console.say(f"internal error, which ended one connection; please report: {problem!r}")

    def _record_start(self) -> None:
        self.recorder.note(
            "start",
            netjail=VERSION,
            name=self._options.name,
            program=next(iter(self._options.command), None),  # arguments may hold secrets
            mode=self._plan.mode,
            policy_hash=self._plan.digest,
            ceiling_hash=self._plan.ceiling.digest if self._plan.ceiling else None,
            unix_sockets="landlock" if self._jail.has_landlock else "mounts",
        )

    def _record_exit(self, complaints: str) -> None:
        recorder, status = self.recorder, self._life.status
        recorder.flush()
        recorder.note(
            "exit",
            status=status if status >= 0 else None,
            signal=-status if status < 0 else None,
            allowed=recorder.allowed,
            blocked=recorder.blocked,
            would_block=recorder.would_block,
            left=self._life.leftover_processes,
            timed_out=self._life.has_timed_out,
            error=complaints or None,
        )


def _forbid_loading_code() -> None:
    """Once a command runs, any file may be its work."""
    # The C library loads these at the first lookup, by a search path that may be writable.
    for line in re.findall(r"(?m)^\s*hosts:([^#\n]*)", read_system_file("/etc/nsswitch.conf")):
        for source in re.sub(r"\[.*?\]", "", line).split():
            with suppress(OSError):  # built in, or not installed
                ctypes.CDLL(f"libnss_{source}.so.2")
    sys.meta_path.clear()
