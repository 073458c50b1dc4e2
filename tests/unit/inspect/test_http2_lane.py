from netjail.relay.http.http2_streams import DEFAULT_WINDOW, Lane, Side

REQUEST = [(":method", "POST"), (":scheme", "https"), (":authority", "a.example"), (":path", "/")]


def test_trailers_are_counted_for_as_long_as_they_wait_for_a_window():
    client, server = Side(None, is_server=False), Side(None, is_server=True)
    server.h2.send_headers(1, REQUEST)
    lane = Lane(client, 1, server, 1)
    lane.put(bytes(DEFAULT_WINDOW + 1))
    lane.put_trailers([(b"x", b"y" * 60_000)])
    lane.advance()
    assert client.queued > 60_000
    lane.drop()
    assert (client.queued, lane.ending) == (0, [])
