import pytest

from netjail.net.errors import OverLimit
from netjail.relay.udp.quic import KEPT_SECONDS, MAX_IDS, ConnectionIds, Owner
from netjail.wire import WireError


def test_an_id_is_kept_while_its_owner_uses_any_and_for_a_while_after():
    ids, owner, other = ConnectionIds(), Owner(), Owner()
    ids.claim(b"first", owner)
    owner.claimed_at -= KEPT_SECONDS
    ids.claim(b"second", owner)
    ids.forget_old()
    with pytest.raises(WireError, match="another socket"):
        ids.claim(b"first", other)
    owner.claimed_at -= KEPT_SECONDS
    ids.forget_old()
    ids.claim(b"first", other)


def test_a_full_table_refuses_and_forgets_nothing():
    ids, owner = ConnectionIds(), Owner()
    for number in range(MAX_IDS):
        ids.claim(number.to_bytes(8), owner)
    with pytest.raises(OverLimit):
        ids.claim(b"one more", owner)
    with pytest.raises(WireError):
        ids.claim(bytes(8), Owner())
