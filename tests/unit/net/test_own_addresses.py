import errno
import struct
from ipaddress import ip_address
from types import SimpleNamespace

import pytest

from netjail.net import own_addresses

NLMSG_ERROR = 2


@pytest.mark.parametrize(
    ("code", "counts_as_own"),
    [(errno.ENOMEM, True), (errno.ENOBUFS, True), (errno.ENETUNREACH, False)],
)
def test_an_address_that_the_kernel_could_not_look_up_counts_as_this_hosts(
    monkeypatch, code, counts_as_own
):
    reply = struct.pack("=IH10xi16x", 36, NLMSG_ERROR, -code)
    kernel = SimpleNamespace(send=len, recv=lambda size: reply)
    monkeypatch.setattr(own_addresses.socket, "socket", lambda *_: kernel)
    assert (ip_address("93.184.215.10") in own_addresses.OwnAddresses()) == counts_as_own
