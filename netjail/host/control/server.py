"""The supervisor's end of the control socket. It answers its own user, and root."""

import asyncio
import os
import socket
import time
from contextlib import suppress
from typing import Any, Protocol, get_args

from netjail.audit.console import Console
from netjail.audit.recorder import Recorder
from netjail.client.protocol import (
    CONTROL_PREFIX,
    NAMED_PREFIX,
    Answer,
    AnswerQuestion,
    ChangeRules,
    Describe,
    News,
    Publish,
    Refusal,
    Request,
    Stop,
    Watch,
    key_of,
)
from netjail.client.rules import as_message, as_rule
from netjail.config.files import refuse_editing_ceiling
from netjail.errors import NetjailError
from netjail.host.control.connection import Connection
from netjail.host.control.watchers import Watchers
from netjail.host.network import Network
from netjail.host.options import Options
from netjail.host.spawner import Spawner
from netjail.jail.command_messages import ExecSpec
from netjail.linux.peers import Peer, peer_of
from netjail.linux.steps import StepFailed
from netjail.policy import changes
from netjail.policy.ceiling import beyond, may_publish
from netjail.policy.plan import Plan, check_publications, parse_publication

_MAX_COMMAND_SHOWN = 4096
_LAST_ANSWER_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_REQUESTS = (*get_args(Request), ExecSpec)
_UNKNOWN = "the jail does not know this request; use the netjail that started it"


class Stoppable(Protocol):
    console: Console
    spawner: Spawner

    @property
    def deadline(self) -> float | None: ...

    def stop(self) -> None: ...


class ControlServer:
    def __init__(
        self, network: Network, recorder: Recorder, plan: Plan, options: Options, run: Stoppable
    ) -> None:
        self._run = run
        self._fails_on_block = options.fails_on_block
        self._clients: set[Connection] = set()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        self._stoppers: set[Connection] = set()
        self._changing = asyncio.Lock()  # a change waits for the keeper, and builds on the last
        self._name = options.name
        self._network = network
        self._recorder = recorder
        self._inspected = plan.inspected_hosts
        self._ceiling = plan.ceiling
        self._own_file = plan.own_file
        self._began = time.time()
        self._watchers = Watchers(network, recorder)
        self._identity = {
            "id": recorder.jail_id,
            "name": options.name,
            "labels": options.labels or {},
            "command": [word[:_MAX_COMMAND_SHOWN] for word in options.command[:64]],
            "mode": plan.mode,
            **_policy_file(plan),
        }

    def start(self) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{CONTROL_PREFIX}{os.geteuid()}/{self._recorder.jail_id}")
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())
        self._sign = _announce(self._name, self._recorder.jail_id) if self._name else None
        self._recorder.listeners.append(self._watchers.tell)

    async def finish(self, failure: str) -> None:
        """The connections stay open, so that their callers can tell when this process exits."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        if self._sign:
            self._sign.close()
        self._watchers.finish()
        outcome = {
            "said": self._run.console.said_since(0),
            "blocked": self._recorder.blocked,
            "fails_on_block": self._fails_on_block,
            "failure": failure,
        }
        if failure:  # for each `exec` whose command it has ended
            for client in self._clients - self._stoppers - self._watchers.connections:
                client.send(Refusal(failure))
        for client in tuple(self._stoppers):
            client.send(Answer(outcome))
            with suppress(TimeoutError):
                await asyncio.wait_for(client.drain(), _LAST_ANSWER_SECONDS)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                end, _ = await loop.sock_accept(self._listener)
            except OSError:  # no descriptor is left
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if (peer := peer_of(end)).uid in (0, os.geteuid()):
                self._tasks.add(task := asyncio.create_task(self._serve(Connection(end), peer)))
                task.add_done_callback(self._tasks.discard)
            else:
                end.close()

    async def _serve(self, client: Connection, peer: Peer) -> None:
        self._clients.add(client)
        try:
            with suppress(OSError, EOFError):
                while await self._take_request(client, peer):
                    await client.drain()
                    await asyncio.sleep(0)  # or many requests at once would hold the loop
        finally:
            for clients in self._clients, self._watchers.connections, self._stoppers:
                clients.discard(client)
            client.close()

    async def _take_request(self, client: Connection, peer: Peer) -> bool:
        """Returns whether another may follow."""
        try:
            request, descriptors, _ = await client.receive(*_REQUESTS)
        except (StepFailed, ValueError, TypeError, RecursionError) as error:
            lacks_descriptors = isinstance(error, StepFailed) and error.code
            client.send(Refusal(str(error) if lacks_descriptors else _UNKNOWN))
            return False
        try:
            if isinstance(request, ExecSpec):
                await self._run.spawner.spawn(request, [*descriptors, client.socket.fileno()], peer)
                return False
            if (fields := await self._answer(request, peer, client)) is not None:
                client.send(Answer(fields))
        except (NetjailError, ValueError) as error:
            client.send(Refusal(str(error)))
        except (AttributeError, KeyError, TypeError, RecursionError):
            client.send(Refusal(_UNKNOWN))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        return True

    def _status(self) -> dict[str, Any]:
        counts = {"allowed": self._recorder.allowed, "blocked": self._recorder.blocked}
        counts |= {"age": round(time.time() - self._began), "said": self._run.console.count}
        questions = {str(each.rule): each.number for each in self._network.questions.open}
        state = {"deadline": self._run.deadline, "questions": questions}
        return self._identity | counts | self._network.traffic() | state

    async def _answer(
        self, request: Request, peer: Peer, client: Connection
    ) -> dict[str, Any] | None:
        match request:
            case Describe():
                return self._status()
            case ChangeRules("allow" | "deny"):
                async with self._changing:
                    return await self._change_rules(request, peer)
            case AnswerQuestion(_, "once" | "allow" | "deny"):
                async with self._changing:
                    return await self._answer_question(request, peer)
            case Publish(port):
                async with self._changing:
                    return self._publish(port, peer)
            case Watch():
                return {"recent": self._watchers.add(client)}
            case News(since):
                self._network.catch_up()
                return {"said": self._run.console.said_since(since)}
            case Stop():
                self._record("stop", peer)
                self._stoppers.add(client)
                self._run.stop()
                return None
        raise ValueError(_UNKNOWN)

    async def _change_rules(self, request: ChangeRules, peer: Peer) -> dict[str, Any]:
        network, action = self._network, request.action
        if request.is_saved and self._ceiling and self._own_file:
            refuse_editing_ceiling(self._own_file, self._ceiling.policy_files)
        origin = "saved at run time" if request.is_saved else changes.RUN_TIME
        rules = [as_rule(message, origin) for message in request.rules]
        rulebook = changes.changed(network.rulebook, action, rules, self._inspected)
        check_publications(network.publisher.published, rulebook.allow.rules)
        await network.prepare_for(rulebook)
        rulebook = rulebook._replace(proxies=network.rulebook.proxies)  # one may have moved
        self._record(action, peer, rules=list(map(str, rules)))
        return {"cut": network.switch_to(rulebook)}

    async def _answer_question(self, request: AnswerQuestion, peer: Peer) -> dict[str, Any]:
        question, answer = self._network.questions.find(request.question), request.answer
        if answer == "once":
            self._record("allow-once", peer, rules=[str(question.rule)])
            self._network.questions.allow_once(question)
            return {"cut": 0}
        if answer == "deny" and question.rule.networks:
            self._record("deny", peer, rules=[])
            self._network.questions.refuse(question)
            return {"cut": 0}
        rules = [as_message(question.rule)]
        change = ChangeRules(action=answer, rules=rules, is_saved=request.is_saved)
        return await self._change_rules(change, peer)

    def _publish(self, text: str, peer: Peer) -> dict[str, Any]:
        wanted = parse_publication(text)
        if self._ceiling and not may_publish(self._ceiling, wanted):
            raise beyond(self._ceiling, [f"publishing {wanted}"])
        check_publications([wanted], self._network.rulebook.allow.rules)
        publication = self._network.publisher.publish(wanted)
        self._record("publish", peer, ports=str(publication))
        return publication._asdict()

    def _record(self, action: str, peer: Peer, **details: Any) -> None:
        self._recorder.note("change", action=action, **details, uid=peer.uid, pid=peer.pid)


def _announce(name: str, jail_id: str) -> socket.socket:
    """For as long as the socket is open."""
    sign = socket.socket(socket.AF_UNIX)
    sign.bind(f"\0{NAMED_PREFIX}{os.geteuid()}/{jail_id}/{key_of(name)}")
    return sign


def _policy_file(plan: Plan) -> dict[str, Any]:
    """With its identity, since the command might put another file at that path."""
    path = plan.own_file or ""
    if not os.path.isfile(path):
        return {"policy": None}
    status = os.stat(path)
    return {"policy": os.path.realpath(path), "policy_inode": [status.st_dev, status.st_ino]}
