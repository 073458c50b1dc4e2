import pickle

from hpack import NeverIndexedHeaderTuple

from netjail.policy.target import Target
from netjail.relay.http.exchange import Exchange
from netjail.relay.http.http2 import _with_path


def test_an_exchange_that_awaits_its_response_holds_little():
    long = b"A" * 60_000
    exchange = Exchange(Target("http"), long, long + b"/", long + b".", [(b"x", long)], None)
    exchange.hand_over()
    assert len(pickle.dumps(exchange)) < 2000


def test_a_field_that_must_not_be_indexed_stays_so():
    fields = _with_path([(b":path", b"/"), NeverIndexedHeaderTuple(b"key", b"hush")], b"/new")
    assert (fields[0], type(fields[1])) == ((b":path", b"/new"), NeverIndexedHeaderTuple)
