"""Usage: h2_client.py HOST STEPS. Sends HTTP/2 that no ordinary client would, on one connection.

STEPS is JSON: each is a list of headers, sent after the last one's answer, or "flood",
or an object with headers, body and trailers.
"""

import json
import socket
import ssl
import sys

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

FLOOD_STREAMS = 20_000


def connect(host):
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    tls = context.wrap_socket(socket.create_connection((host, 443), 30), server_hostname=host)
    lax = H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
    h2 = H2Connection(lax)
    h2.initiate_connection()
    return tls, h2


def outcome(tls, h2):
    status = None
    tls.sendall(h2.data_to_send())
    while data := tls.recv(65536):
        for event in h2.receive_data(data):
            if isinstance(event, events.ResponseReceived):
                status = dict(event.headers)[b":status"].decode()
            elif isinstance(event, events.StreamEnded):
                return status
            elif isinstance(event, events.StreamReset | events.ConnectionTerminated):
                return event.error_code.name
        tls.sendall(h2.data_to_send())
    return "closed"


def flood(tls, h2, host):
    request = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", "/")]
    for _ in range(FLOOD_STREAMS):
        stream = h2.get_next_available_stream_id()
        h2.send_headers(stream, request, end_stream=True)
        h2.reset_stream(stream)


if __name__ == "__main__":
    host = sys.argv[1]
    tls, h2 = connect(host)
    for step in json.loads(sys.argv[2]):
        if step == "flood":
            flood(tls, h2, host)
        elif isinstance(step, dict):
            stream = h2.get_next_available_stream_id()
            h2.send_headers(stream, map(tuple, step["headers"]))
            h2.send_data(stream, step["body"].encode())
            h2.send_headers(stream, map(tuple, step["trailers"]), end_stream=True)
        else:
            h2.send_headers(h2.get_next_available_stream_id(), map(tuple, step), end_stream=True)
        print(outcome(tls, h2), flush=True)
