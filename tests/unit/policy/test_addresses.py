from ipaddress import ip_address

import pytest

from netjail.policy.addresses import classify

EXAMPLES = {
    "metadata": """169.254.169.254 169.254.0.0 168.63.129.16 100.100.100.200 192.0.0.192 fe80::1
        fd00:ec2::254 fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1
        100.96.0.96 100.80.80.80 11.255.255.100 fd00:100::100:200
        ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe""",
    "this-host": "127.0.0.1 127.255.255.255 0.0.0.0 0.1.2.3 :: ::1 ::ffff:127.0.0.1",
    "private": """10.0.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.19.0.1 161.26.0.1 166.11.0.1
        192.0.2.1 198.51.100.1 203.0.113.1 fd12::7 2001:db8::1 3fff::1 64:ff9b::a00:1""",
    "reserved": """192.0.0.1 192.88.99.1 224.0.0.1 240.0.0.1 255.255.255.255 ff02::1 fec0::1
        2002:a9fe:a9fe:: 2001::1 ::a9fe:a9fe 64:ff9b:1::1""",
    "public": "93.184.215.10 172.32.0.0 100.128.0.0 2606:2800::1 2001:200::1 64:ff9b::5db8:d70a",
}


@pytest.mark.parametrize("expected", EXAMPLES)
def test_classes(expected):
    addresses = EXAMPLES[expected].split()
    assert {text: classify(ip_address(text)) for text in addresses} == dict.fromkeys(
        addresses, expected
    )
