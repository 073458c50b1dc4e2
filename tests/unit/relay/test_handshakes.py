"""What an association remembers of its QUIC connections, and what it lets through after that."""

import pytest

from netjail.net.datagram_socket import Batch
from netjail.net.errors import OverLimit
from netjail.relay.udp.quic import KEPT_SECONDS, MAX_NAMES, ConnectionIds, Handshakes
from netjail.wire import WireError
from netjail.wire.quic_hellos import MAX_CONNECTIONS
from tests.unit.wire.quic import ACK, FIRST_ID, crypto, handshake_packet, hello, initial

HELLO = hello(b"a.example")
SERVERS_ID = b"servers id"


class Socket:
    def __init__(self, ids=None):
        self.handshakes = Handshakes(ids or ConnectionIds())

    def send(self, datagram):
        """Returns whether it goes out."""
        if not self.handshakes.read(datagram):
            return False
        self.handshakes.claim_ids(datagram)
        return True

    def answer(self, first_id, source):
        packet = initial(ACK, first_id=first_id, source=source, sender=b"server")
        self.handshakes.claim_servers_ids(Batch(packet, None))

    def connect(self, count, message=HELLO, prefix=b"client"):
        for number in range(count):
            first_id = b"%b %d" % (prefix, number)
            assert self.send(initial(crypto(message), first_id=first_id))
            self.answer(first_id, first_id + b"!")
            assert self.send(initial(ACK, first_id=first_id, to=first_id + b"!", packet_number=1))
            assert self.handshakes.are_whole


@pytest.mark.parametrize(("count", "size"), [(1000, 100), (20, 8000)])
def test_connections_in_turn_have_no_limit(count, size):
    socket = Socket()
    socket.connect(count, hello(b"a.example", size))
    assert socket.handshakes.names == ["a.example"]


@pytest.mark.parametrize("answer", ["in time", "unreadable", "late", "again"])
@pytest.mark.parametrize("old_id", [FIRST_ID, SERVERS_ID, b"made up", b""])
def test_no_initial_reaches_an_id_that_a_forgotten_connection_may_have(old_id, answer):
    """Its server still has its keys, under which the same packet could say something else."""
    socket = Socket()
    socket.send(initial(crypto(HELLO)))
    socket.send(initial(ACK, to=b"made up"))
    if answer != "late":
        socket.answer(b"other keys" if answer == "unreadable" else FIRST_ID, SERVERS_ID)
    socket.connect(MAX_CONNECTIONS)
    if answer in ("late", "again"):
        socket.answer(FIRST_ID, SERVERS_ID)

    assert not socket.send(initial(crypto(HELLO), first_id=old_id))
    assert not socket.send(initial(ACK, first_id=b"client 15", to=old_id))
    assert not socket.send(handshake_packet(to=old_id) + initial(ACK, first_id=b"client 15"))
    socket.connect(1, prefix=b"later")


def test_a_scone_packet_does_not_hide_the_id_that_a_server_goes_by():
    """A server that knows SCONE takes it off, and finds the connection by the packet behind it."""
    ids = ConnectionIds()
    socket, scone = Socket(ids), bytes.fromhex("ff6f7dc0fd01aa00")
    socket.connect(MAX_CONNECTIONS + 1)
    last = initial(crypto(HELLO), first_id=b"new")
    assert not socket.send(scone + handshake_packet(to=b"client 0!") + last)
    with pytest.raises(WireError, match="another socket"):
        Socket(ids).send(scone + handshake_packet(to=b"client 16!") + last)


def test_the_ids_that_a_client_gives_one_connection_are_bounded():
    """The jail's total lapses with time, and these would not."""
    socket = Socket()
    socket.send(initial(crypto(HELLO)))
    with pytest.raises(WireError, match="ids"):
        for number in range(1000):
            socket.send(initial(ACK, to=b"%d" % number))


def test_so_are_those_that_a_server_gives_to_none():
    socket = Socket()
    socket.send(initial(crypto(HELLO)))
    with pytest.raises(WireError, match="ids"):
        for number in range(1000):
            socket.answer(b"other keys", b"%d" % number)


def test_a_live_connection_is_still_held_to_its_hello():
    socket = Socket()
    socket.connect(2 * MAX_CONNECTIONS)
    with pytest.raises(WireError, match="disagree"):
        socket.send(initial(crypto(hello(b"b.example")), first_id=b"client 20"))


def test_an_unfinished_hello_is_never_forgotten():
    socket = Socket()
    socket.handshakes.read(initial(crypto(HELLO[:50])))
    for number in range(2 * MAX_CONNECTIONS):
        socket.handshakes.read(initial(crypto(HELLO), first_id=b"%d" % number))
    assert not socket.handshakes.are_whole


def test_a_forgotten_connections_ids_are_closed_to_other_sockets_and_then_lapse():
    ids = ConnectionIds()
    socket, first = Socket(ids), initial(crypto(HELLO), first_id=b"client 0")
    socket.connect(MAX_CONNECTIONS + 1)
    with pytest.raises(WireError, match="another socket"):
        Socket(ids).send(first)

    for owner in set(ids._owners.values()):
        owner.claimed_at -= KEPT_SECONDS
    socket.send(initial(ACK, first_id=b"client 16"))  # the association itself lives on
    ids.forget_old()
    assert Socket(ids).send(first)


def test_the_names_on_one_association_are_bounded():
    socket = Socket()
    with pytest.raises(OverLimit):
        for number in range(MAX_NAMES + 1):
            socket.connect(1, hello(b"n%d.example" % number), prefix=b"%d" % number)
