from ipaddress import ip_address

import pytest

from netjail.config.model import Policy
from netjail.errors import PolicyError
from netjail.policy.proxy import Proxies, Proxy, parse_proxy
from netjail.policy.target import Target

PROXY = Proxy("proxy.test", 3128)
TLS, HTTP = Target("tls", "example.com", None, 443), Target("http", "example.com", None, 80)


@pytest.mark.parametrize(
    ("no_proxy", "host", "address", "is_exempt"),
    [
        ("example.com", "example.com", None, True),
        ("example.com", "a.b.example.com", None, True),
        ("example.com", "notexample.com", None, False),
        (".example.com", "example.com", None, True),
        ("*.Example.COM", "a.example.com", None, True),
        ("a.test, example.com b.test", "example.com", None, True),
        ("example.com:443", "example.com", None, True),
        ("example.com:8443", "example.com", None, False),
        ("10.0.0.0/8", "example.com", "10.1.2.3", True),
        ("10.0.0.0/8", None, "11.1.2.3", False),
        ("fd12::7", None, "fd12::7", True),
        ("*", "example.com", None, True),
        ("*", None, "fd12::7", True),
        ("10.*,<local>,.,,", "example.com", "10.1.2.3", False),
    ],
)
def test_no_proxy(no_proxy, host, address, is_exempt):
    target = Target("tls", host, address and ip_address(address), 443)
    assert Proxies.choose(PROXY, {"NO_PROXY": no_proxy}).route(target) == (
        None if is_exempt else PROXY
    )


@pytest.mark.parametrize(
    ("setting", "environment", "ports"),
    [
        (None, {"HTTP_PROXY": "p.test:1", "HTTPS_PROXY": "p.test:2"}, [1, 2]),
        (None, {"HTTPS_PROXY": "p.test:2", "https_proxy": "p.test:3"}, [None, 3]),
        (None, {"ALL_PROXY": "p.test:4", "http_proxy": "p.test:1", "https_proxy": ""}, [1, 4]),
        (PROXY, {"HTTPS_PROXY": "socks5://p.test:2"}, [3128, 3128]),
        ("none", {"HTTPS_PROXY": "p.test:2"}, [None, None]),
    ],
)
def test_which_proxy_carries_http_and_tls(setting, environment, ports):
    routes = map(Proxies.choose(setting, environment).route, (HTTP, TLS))
    assert [proxy and proxy.port for proxy in routes] == ports


def test_credentials_are_decoded_for_the_header_and_never_shown():
    proxy = parse_proxy("http://al%40ice:p@ss@[fd12::7]:3128/")
    assert proxy.headers == [(b"Proxy-Authorization", b"Basic YWxAaWNlOnBAc3M=")]
    assert str(proxy) == "http://[fd12::7]:3128"
    assert "p@ss" not in repr(proxy) + Policy(proxy=proxy).model_dump_json()


@pytest.mark.parametrize("url", ["socks5://a:hunter2@p.test", "http://a:hunter2@p.test:0"])
def test_an_unusable_url_is_an_error_that_does_not_quote_the_password(url, tmp_path):
    with pytest.raises(PolicyError, match="HTTPS_PROXY") as from_environment:
        Proxies.choose(None, {"HTTPS_PROXY": url})
    (tmp_path / "p.yaml").write_text(f"proxy: {url}")
    with pytest.raises(PolicyError, match=r"p\.yaml:1") as from_policy:
        Policy.load(tmp_path / "p.yaml")
    assert "hunter2" not in f"{from_environment.value}{from_policy.value}"
