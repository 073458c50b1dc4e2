import pytest

from netjail.wire import WireError, proxy_http
from netjail.wire.http import head_with, parse_request, parse_response

CREDENTIALS = [(b"Proxy-Authorization", b"Basic ours")]


def head(*lines):
    return "\r\n".join([*lines, "", ""]).encode()


def request(start, *fields):
    return parse_request(head(f"{start} HTTP/1.1", "Host: b.test", *fields))


def response(status, *fields):
    return parse_response(head(f"HTTP/1.1 {status} X", *fields), b"GET")


def as_for_proxy(sent):
    target = proxy_http.absolute_form(sent.method, "b.test", sent.target)
    return head_with(sent, target, proxy_http.fields_for_proxy(sent.headers, CREDENTIALS))


def test_a_tunnel_request():
    assert proxy_http.tunnel_request("a.test:22", CREDENTIALS) == head(
        "CONNECT a.test:22 HTTP/1.1", "Host: a.test:22", "Proxy-Authorization: Basic ours"
    )


@pytest.mark.parametrize(("rest", "path"), [("", "/"), ("?q", "/?q"), ("/@c.test", "/@c.test")])
def test_the_url_replaces_host_and_the_tools_credentials_are_dropped(rest, path):
    sent = request(f"GET HTTP://a.test:81{rest}", "Proxy-Authorization: Basic theirs", "X: y")
    assert proxy_http.as_for_origin(sent).raw == head(
        f"GET {path} HTTP/1.1", "X: y", "Host: a.test:81"
    )


@pytest.mark.parametrize(
    "target", ["/", "https://a.test/", "http://a.test@c.test/", "http://a.test#@c.test", "http:///"]
)
def test_a_target_that_is_not_a_plain_http_url_is_refused(target):
    with pytest.raises(WireError):
        proxy_http.as_for_origin(request(f"GET {target}"))


def test_a_request_to_the_proxy_has_our_credentials_and_is_the_last():
    sent = request("GET /x", "Proxy-Authorization: theirs", "Max-Forwards: 0", "Connection: Host")
    assert as_for_proxy(sent) == head(
        "GET http://b.test/x HTTP/1.1",
        "Host: b.test",
        "Proxy-Authorization: Basic ours",
        "Connection: close",
    )


@pytest.mark.parametrize("start", ["TRACE /", "track /", "OPTIONS *"])
def test_a_request_that_could_be_echoed_is_refused(start):
    with pytest.raises(WireError):
        as_for_proxy(request(start))


def test_only_a_final_response_is_marked_as_the_last():
    assert proxy_http.as_last(response(100)) == response(100).raw
    last = proxy_http.as_last(response(200, "Connection: keep-alive"))
    assert last == response(200, "Connection: close").raw


@pytest.mark.parametrize(
    ("status", "field", "expected"),
    [
        (407, "Server: any", True),
        (503, "X-Squid-Error: ERR_DNS_FAIL 0", True),
        (502, "Proxy-Status: p; error=dns_timeout", True),
        (500, "Server: tinyproxy/1.11.1", True),
        (404, "Via: 1.1 tinyproxy", False),
        (200, "Server: tinyproxy/1.11.1", False),
    ],
)
def test_the_proxys_own_error_pages_are_recognised(status, field, expected):
    assert proxy_http.is_proxys_own(status, response(status, field).headers) is expected
