"""HTTP that netjail reads: all plain HTTP, and the TLS that a policy has inspected.

    HTTP/1 ─┐
            ├─► Exchange ─► each Handler in turn ─► the server
    HTTP/2 ─┘

- An *exchange* is one request and its response.
- A *handler* is one feature. It may wait, read the body, change the head, refuse with an answer of
  its own or rewrite the response, but not dial.
- `http1` and `http2` are *adapters*. They frame and move bytes, and know no feature.
"""
