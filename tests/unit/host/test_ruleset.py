import re
from ipaddress import IPv4Address, IPv6Address, ip_address

from hypothesis import given, settings
from hypothesis import strategies as st

from netjail.host import ruleset
from netjail.policy.addresses import IPV4_CARRIERS, RANGES, classify
from tests.unit.relay.rig import rulebook_for

SETS = {
    (name.replace("_", "-"), int(version)): [
        (ip_address(element.split("-")[0]), ip_address(element.split("-")[-1]))
        for element in elements.split(", ")
    ]
    for name, version, elements in re.findall(
        r"set (metadata|this_host|private|reserved)([46]) .* = \{ (.*?) \}",
        ruleset.render(rulebook_for()),
    )
}


def near(network):
    kind = type(network[0])
    edges = [int(network[0]) - 1, int(network[0]), int(network[-1]), int(network[-1]) + 1]
    return [kind(edge) for edge in edges if 0 <= edge < 2**network.max_prefixlen]


def carried(address):
    return [carrier[int(address)] for carrier in IPV4_CARRIERS] if address.version == 4 else []


def assert_agreement(address):
    holders = [
        name
        for (name, version), intervals in SETS.items()
        if version == address.version and any(a <= address <= b for a, b in intervals)
    ]
    assert (holders or ["public"]) == [classify(address)], address


def test_the_sets_and_the_classes_agree_at_every_edge():
    networks = [*IPV4_CARRIERS, *(network for each in RANGES.values() for network in each)]
    for edge in (edge for network in networks for edge in near(network)):
        for address in (edge, *carried(edge)):
            assert_agreement(address)


@settings(max_examples=1000)
@given(
    st.binary(min_size=4, max_size=4).map(IPv4Address)
    | st.binary(min_size=16, max_size=16).map(IPv6Address)
    | st.ip_addresses()
)
def test_the_sets_and_the_classes_agree(address):
    for spelling in (address, *carried(address)):
        assert_agreement(spelling)
