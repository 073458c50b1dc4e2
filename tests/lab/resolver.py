"""The world's DNS: one zone for every name, which tests can change."""

import socket

import dns.exception
import dns.message
import dns.rcode
import dns.rrset

from .addresses import NAMES
from .record import Question, Record

SERVFAIL = "SERVFAIL"
SILENCE = "SILENCE"


class Resolver:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._zone = {name: [records] for name, records in NAMES.items()}
        self._times_asked: dict[tuple[str, str], int] = {}

    def set(self, name: str, *records: str) -> None:
        """Give a name or `*.domain` its records.

        Each is an address, SERVFAIL, SILENCE, or zone-file text such as "CNAME cdn.example.net.".
        """
        self.set_in_turn(name, records)

    def set_in_turn(self, name: str, *answers: tuple[str, ...] | list[str]) -> None:
        """Answer each question of a type from the next list of records; the last one stays."""
        self._zone[name] = list(answers)
        self._times_asked = {key: n for key, n in self._times_asked.items() if key[0] != name}

    def serve_datagram(self, address: str, query: bytes) -> bytes | None:
        return self._reply(query, address, "udp")

    def serve_stream(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            while length := int.from_bytes(stream.read(2)):
                if reply := self._reply(stream.read(length), connection.getsockname()[0], "tcp"):
                    connection.sendall(len(reply).to_bytes(2) + reply)

    def _reply(self, wire: bytes, address: str, transport: str) -> bytes | None:
        try:
            query = dns.message.from_wire(wire)
            (question,) = query.question
            response = dns.message.make_response(query, recursion_available=True)
        except (dns.exception.DNSException, ValueError):
            return None
        name, kind = question.name.to_text(omit_final_dot=True).lower(), question.rdtype.name
        self._record.questions.append(Question(name, kind, address, transport))
        outcome = self._resolve(name, kind, response.answer)
        if outcome == SILENCE:
            return None
        response.set_rcode(dns.rcode.from_text(outcome))
        limit = 65535 if transport == "tcp" else max(512, query.payload)
        return response.to_wire(max_size=limit, prefer_truncation=True, want_shuffle=False)

    def _resolve(self, name: str, kind: str, answer: list) -> str:
        for _ in range(16):  # the longest CNAME chain
            records = self._next_records(name, kind)
            if records is None:
                return "NXDOMAIN"
            if failure := {SERVFAIL, SILENCE}.intersection(records):
                return failure.pop()
            typed = [_typed(record) for record in records]
            found = "CNAME" if "CNAME" in dict(typed) else kind
            if values := [value for record_kind, value in typed if record_kind == found]:
                answer.append(dns.rrset.from_text_list(f"{name}.", 0, "IN", found, values))
            if found == kind:
                return "NOERROR"
            name = values[0].rstrip(".")
        return SERVFAIL

    def _next_records(self, name: str, kind: str):
        labels = name.split(".")
        wildcards = (".".join(["*", *labels[at:]]) for at in range(1, len(labels)))
        for pattern in name, *wildcards:
            if answers := self._zone.get(pattern):
                turn = self._times_asked.get((name, kind), 0)
                self._times_asked[name, kind] = turn + 1
                return answers[min(turn, len(answers) - 1)]
        return None


def _typed(record: str) -> tuple[str, str]:
    kind, _, value = record.partition(" ")
    return (kind, value) if value else ("AAAA" if ":" in record else "A", record)
