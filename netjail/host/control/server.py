"""The supervisor's end of the control channel. It answers its own user, and root."""

import asyncio
import json
import os
import socket
import time
from contextlib import suppress
from typing import Any, Protocol

from netjail.audit.console import Console
from netjail.audit.recorder import Recorder
from netjail.client.protocol import (
    CONTROL_PREFIX,
    MAX_MESSAGE_BYTES,
    NAMED_PREFIX,
    AnswerQuestion,
    ChangeRules,
    ControlRequest,
    key_of,
)
from netjail.client.rules import as_message, as_rule
from netjail.config.files import refuse_editing_ceiling
from netjail.errors import NetjailError
from netjail.host.control.watchers import Watchers
from netjail.host.network import Network
from netjail.host.options import Options
from netjail.linux.peers import Peer, peer_of
from netjail.policy import changes
from netjail.policy.ceiling import beyond, may_publish
from netjail.policy.plan import Plan
from netjail.policy.publication import check_publications, parse_publication

_MAX_COMMAND_SHOWN = 4096
_LAST_ANSWER_SECONDS = 5.0


class Stoppable(Protocol):
    console: Console

    @property
    def deadline(self) -> float | None: ...

    def stop(self) -> None: ...


class ControlServer:
    def __init__(
        self, network: Network, recorder: Recorder, plan: Plan, options: Options, run: Stoppable
    ) -> None:
        self._run = run
        self._fails_on_block = options.fails_on_block
        self._clients: set[asyncio.StreamWriter] = set()
        self._stoppers: set[asyncio.StreamWriter] = set()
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

    async def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0{CONTROL_PREFIX}{os.geteuid()}/{self._recorder.jail_id}")
        self._server = await asyncio.start_unix_server(
            self._serve, sock=listener, limit=MAX_MESSAGE_BYTES, backlog=socket.SOMAXCONN
        )
        self._sign = _announce(self._name, self._recorder.jail_id) if self._name else None
        self._recorder.listeners.append(self._watchers.tell)

    async def finish(self, failure: str) -> None:
        self._server.close()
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
            for writer in self._clients - self._stoppers - self._watchers.writers:
                if not writer.is_closing():
                    _send(writer, {"error": failure})
        for writer in tuple(self._stoppers):
            _send(writer, outcome)
            writer.transport.set_write_buffer_limits(0)
            with suppress(OSError):  # a timeout too
                await asyncio.wait_for(writer.drain(), _LAST_ANSWER_SECONDS)
        await asyncio.sleep(0)  # lets the last events out

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, RecursionError):
            peer = peer_of(writer.get_extra_info("socket"))
            if peer.uid in (0, os.geteuid()):
                self._clients.add(writer)
                # The client waits for this, so no change lies queued while the jail is stopped.
                _send(writer, self._status())
                while line := await reader.readline():
                    request = json.loads(line.decode())  # or it might import a codec
                    if (answer := await self._answer(request, peer, writer)) is not None:
                        _send(writer, answer)
                    await writer.drain()
                    await asyncio.sleep(0)  # or many lines at once would hold the loop
        for writers in self._clients, self._watchers.writers, self._stoppers:
            writers.discard(writer)
        writer.close()

    def _status(self) -> dict[str, Any]:
        counts = {"allowed": self._recorder.allowed, "blocked": self._recorder.blocked}
        counts |= {"age": round(time.time() - self._began), "said": self._run.console.count}
        questions = {str(each.rule): each.number for each in self._network.questions.open}
        state = {"deadline": self._run.deadline, "questions": questions}
        return self._identity | counts | self._network.traffic() | state

    async def _answer(
        self, request: ControlRequest, peer: Peer, writer: asyncio.StreamWriter
    ) -> dict[str, Any] | None:
        try:
            if request["action"] == "allow" or request["action"] == "deny":
                async with self._changing:
                    return await self._change_rules(request, peer)
            if request["action"] == "answer":
                async with self._changing:
                    return await self._answer_question(request, peer)
            if request["action"] == "publish":
                async with self._changing:
                    return self._publish(request["port"], peer)
            if request["action"] == "watch":
                return {"recent": self._watchers.add(writer)}
            if request["action"] == "news":
                self._network.catch_up()
                return {"said": self._run.console.said_since(request["since"])}
            if request["action"] == "stop":
                self._record("stop", peer)
                self._stoppers.add(writer)
                self._run.stop()
                return None
        except (NetjailError, ValueError) as error:
            return {"error": str(error)}
        except (AttributeError, KeyError, TypeError):
            pass
        return {"error": "the jail does not know this request; use the netjail that started it"}

    async def _change_rules(self, request: ChangeRules, peer: Peer) -> dict[str, Any]:
        network, action = self._network, request["action"]
        if request["is_saved"] and self._ceiling and self._own_file:
            refuse_editing_ceiling(self._own_file, self._ceiling.policy_files)
        origin = "saved at run time" if request["is_saved"] else changes.RUN_TIME
        rules = [as_rule(message, origin) for message in request["rules"]]
        rulebook = changes.changed(network.rulebook, action, rules, self._inspected)
        check_publications(network.publisher.published, rulebook.allow.rules)
        await network.prepare_for(rulebook)
        rulebook = rulebook._replace(proxies=network.rulebook.proxies)  # one may have moved
        self._record(action, peer, rules=list(map(str, rules)))
        return {"cut": network.switch_to(rulebook)}

    async def _answer_question(self, request: AnswerQuestion, peer: Peer) -> dict[str, Any]:
        question, answer = self._network.questions.find(request["question"]), request["answer"]
        if answer == "once":
            self._record("allow-once", peer, rules=[str(question.rule)])
            self._network.questions.allow_once(question)
            return {"cut": 0}
        if answer == "deny" and question.rule.networks:
            self._record("deny", peer, rules=[])
            self._network.questions.refuse(question)
            return {"cut": 0}
        if answer not in ("allow", "deny"):
            raise KeyError(answer)
        rules = [as_message(question.rule)]
        change = ChangeRules(action=answer, rules=rules, is_saved=request["is_saved"])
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


def _send(writer: asyncio.StreamWriter, message: dict[str, Any]) -> None:
    writer.write(json.dumps(message).encode() + b"\n")
