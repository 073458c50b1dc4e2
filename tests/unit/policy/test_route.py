from ipaddress import ip_address

import pytest

from netjail.policy.flow import Flow
from netjail.policy.route import Way, route
from tests.unit.relay.rig import PRIVATE, PUBLIC, rulebook_for

NAME = "a.example.com"
READ_ONLY = {"host": NAME, "methods": ["GET"]}
PROXY = {"proxy": "http://10.0.0.5:3128"}


def flow(address, port, *looked_up):
    return Flow(port, address and ip_address(address), looked_up=looked_up)


@pytest.mark.parametrize(
    ("allow", "more", "connection", "way", "name"),
    [
        ([NAME], {}, flow(PUBLIC, 443, NAME), Way.AWAIT_NAME, None),
        ([NAME], {}, flow(None, 80, NAME), Way.AWAIT_NAME, None),
        ([NAME], {}, flow(PUBLIC, 443), Way.AWAIT_NAME_BRIEFLY, None),
        ([NAME], {}, flow(PUBLIC, 22, NAME), Way.AWAIT_NAME_BRIEFLY, None),
        ([f"{NAME}:443"], {}, flow(PUBLIC, 443, NAME), Way.AWAIT_NAME, None),
        ([f"https://{NAME}:8443"], {}, flow(PUBLIC, 8443, NAME), Way.AWAIT_NAME, None),
        ([f"{NAME}:22"], {}, flow(PUBLIC, 22, NAME), Way.OPAQUE, NAME),
        ([f"{NAME}:22"], {}, flow(PUBLIC, 22, "b.example.com", NAME), Way.OPAQUE, NAME),
        ([f"{NAME}:22"], {}, flow(PUBLIC, 22), Way.AWAIT_NAME_BRIEFLY, None),
        ([f"{NAME}:22"], {"deny": [NAME]}, flow(PUBLIC, 22, NAME), Way.AWAIT_NAME_BRIEFLY, None),
        (["10.0.0.0/8"], {}, flow(PRIVATE, 443), Way.OPAQUE, None),
        (["10.0.0.0/8"], {}, flow(PRIVATE, 22), Way.AWAIT_NAME_BRIEFLY, None),
        ([PUBLIC, READ_ONLY], {}, flow(PUBLIC, 443, NAME), Way.AWAIT_NAME, None),
        ([], {"mode": "audit"}, flow(PUBLIC, 22, NAME), Way.OPAQUE, NAME),
        ([], {"mode": "audit"}, flow(PUBLIC, 22), Way.OPAQUE, None),
        ([], {"mode": "audit"}, flow(PUBLIC, 443, NAME), Way.AWAIT_NAME, None),
        (
            [f"https://{NAME}:8443"],
            {"mode": "audit"},
            flow(PUBLIC, 8443, NAME),
            Way.AWAIT_NAME,
            None,
        ),
        (["10.0.0.0/8:3128"], PROXY, flow(PRIVATE, 3128), Way.AS_PROXY, None),
        (["10.0.0.0/8:3129"], PROXY, flow(PRIVATE, 3129), Way.OPAQUE, None),
    ],
)
def test_route(allow, more, connection, way, name):
    assert route(rulebook_for(allow=allow, **more), connection) == (way, name)
