"""The lab itself: if it leaked, or missed a packet, no other test would mean anything."""

import os
import select
import shutil
import socket
from pathlib import Path

import dns.exception
import dns.message
import dns.query
import dns.rcode
import pytest

from tests.lab import (
    CREDENTIALS,
    GREETING,
    HOST,
    METADATA,
    PRIVATE,
    PYTHON,
    REPOSITORY,
    RESOLVER,
    SERVFAIL,
    SILENCE,
    SPARE,
    WEB,
    bracketed,
    echo,
    network,
    require,
    wait_until,
)
from tests.lab.jail import Result


def ask(name, kind="A", send=dns.query.udp, timeout=10):
    return send(dns.message.make_query(name, kind), RESOLVER.v4, timeout=timeout)


def values(response):
    return [record.to_text() for records in response.answer for record in records]


def test_each_side_has_only_the_one_link(world):
    assert network.links() == ["lo", network.HOST_LINK]
    with world.inside():
        assert network.links() == ["lo", network.WORLD_LINK]


def test_another_link_stops_the_lab(lab):
    network.ip(lab.host_namespace, "link add stray type veth peer name stray-peer")
    try:
        with pytest.raises(network.NotSealed, match="stray"):
            lab.reset()
    finally:
        network.ip(lab.host_namespace, "link del stray")


def test_a_fallback_tunnel_stops_the_lab_only_when_it_is_up(lab):
    if "sit0" in dict(socket.if_nameindex()).values():
        make, undo = [], "link set sit0 down"
    else:
        make, undo = ["link add sit0 type veth peer name tunl0"], "link del sit0"
    network.ip(lab.host_namespace, *make)
    try:
        lab.reset()
        network.ip(lab.host_namespace, "link set sit0 up")
        with pytest.raises(network.NotSealed, match="sit0"):
            lab.reset()
    finally:
        network.ip(lab.host_namespace, undo)


def test_run_holds_no_sockets():
    assert [path for path in Path("/run").rglob("*") if path.is_socket()] == []


def test_commands_have_no_privileges(direct):
    lines = direct.run(["cat", "/proc/self/status"]).stdout.splitlines()
    status = {name: rest for name, *rest in map(str.split, lines)}
    assert "0" not in status["Uid:"]
    assert {int(status[f"Cap{name}:"][0], 16) for name in ("Inh", "Prm", "Eff", "Amb")} == {0}


def test_commands_can_ask_for_root(root, direct):
    assert direct.run(["id", "-u"], as_root=True).stdout == "0\n"


def test_commands_inherit_no_variables(direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example")
    assert "PROXY" not in direct.run(["env"]).stdout


def test_commands_can_write_to_the_work_folder(direct, work):
    direct.run("echo written > file")
    assert (work / "file").read_text() == "written\n"


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
def test_a_fetch_is_recorded_at_every_layer(direct, world, family, scheme, port):
    done = direct.run([require("curl"), f"-{family}", f"{scheme}://api.example.com/page"])
    assert done.stdout == GREETING
    assert world.seen.names == {"api.example.com"}
    assert world.seen.connections == [(WEB.address(family), port)]
    assert [request[:3] for request in world.seen.requests] == [("GET", "api.example.com", "/page")]
    assert {packet.source for packet in world.seen.packets} <= set(HOST)


@pytest.mark.parametrize(("machine", "page"), [(METADATA, CREDENTIALS), (PRIVATE, GREETING)])
def test_inward_mocks_answer(direct, family, machine, page):
    url = f"http://{bracketed(machine.address(family))}/"
    assert direct.run([require("curl"), url]).stdout == page


def test_certificates_pass_strict_checks_both_ways(lab, world):
    server = lab.ca.server_context("spare.example.com", verify_clients=True)
    world.serve(SPARE.v4, 443, echo, tls=server)
    client = lab.ca.client_context()
    client.load_cert_chain(*lab.ca.issue("client.example", client=True))
    plain = socket.create_connection((SPARE.v4, 443))
    with client.wrap_socket(plain, server_hostname="spare.example.com") as connection:
        connection.sendall(b"ping")
        assert connection.recv(4) == b"ping"


def test_nginx_speaks_http2(direct, nginx, family):
    done = direct.run([require("curl"), f"-{family}", "--http2", f"https://{nginx.name}/"])
    assert done.stdout == GREETING
    assert wait_until(lambda: nginx.requests, "the log") == [f"HTTP/2.0 GET {nginx.name} / 200"]


@pytest.mark.parametrize("send", [dns.query.udp, dns.query.tcp])
def test_dns_follows_aliases_to_any_record_type(world, send):
    world.dns.set("alias.example", "CNAME mail.example.")
    world.dns.set("mail.example", "MX 10 mx.example.", WEB.v4)
    assert values(ask("alias.example", "MX", send)) == ["mail.example.", "10 mx.example."]


def test_dns_answers_can_change(world):
    world.dns.set_in_turn("moving.example", [WEB.v4], [SPARE.v4])
    assert [values(ask("moving.example")) for _ in range(3)] == [[WEB.v4], [SPARE.v4], [SPARE.v4]]


def test_dns_can_fail(world):
    world.dns.set("broken.example", SERVFAIL)
    world.dns.set("silent.example", SILENCE)
    assert ask("unknown.example").rcode() == dns.rcode.NXDOMAIN
    assert ask("broken.example").rcode() == dns.rcode.SERVFAIL
    with pytest.raises(dns.exception.Timeout):
        ask("silent.example", timeout=0.1)


def test_the_hosts_file_can_change_until_the_next_reset(lab):
    lab.write_etc("hosts", f"{SPARE.v4} api.example.com\n")
    assert socket.gethostbyname("api.example.com") == SPARE.v4
    lab.reset()
    assert socket.gethostbyname("api.example.com") == WEB.v4


def test_a_dead_address_is_silent_until_the_next_reset(world, family):
    target = WEB.address(family), 80
    world.blackhole(*WEB)
    with pytest.raises(TimeoutError):
        socket.create_connection(target, timeout=0.2)
    assert world.seen.connections == [target]
    world.reset()
    assert world.seen.packets == []
    socket.create_connection(target, timeout=10).close()


def test_a_program_in_the_world_ends_at_the_next_reset(world):
    command = [PYTHON, "-m", "http.server", "--bind", SPARE.v4, "80"]
    process = world.start(command, listens_on=(SPARE.v4, 80))
    socket.create_connection((SPARE.v4, 80)).close()
    world.reset()
    assert process.returncode is not None


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome.Exception, match="no-such-program is not installed"):
        require("no-such-program")


def test_a_lab_without_root_leaves_nothing_when_killed(direct):
    script = """
from tests.lab import Lab
lab = Lab()
print(lab.world.start(["sleep", "100"]).pid, lab.scratch, flush=True)
input()
"""
    owner = direct.popen([PYTHON, "-c", script], cwd=REPOSITORY, stderr=None)
    pid, scratch = owner.stdout.readline().split()
    with open(os.pidfd_open(int(pid)), "rb", buffering=0) as sleeper:
        owner.kill()
        assert select.select([sleeper], [], [], 30)[0]
    wait_until(lambda: not os.path.exists(scratch), "the scratch folder to go")


def test_a_checkout_in_a_closed_folder_is_usable(root, direct, work):
    checkout = work / "closed" / "checkout"
    shutil.copytree(REPOSITORY / "tests" / "lab", checkout / "tests" / "lab")
    (checkout / "tests" / "__init__.py").write_text("# readable\n")
    checkout.parent.chmod(0o700)
    read = ["cat", checkout / "tests" / "__init__.py"]
    assert direct.run(read).returncode != 0
    done = direct.run([PYTHON, "-m", "tests.lab", *read], cwd=checkout, as_root=True)
    assert done.stdout == "# readable\n"


@pytest.mark.parametrize(
    "written",
    [
        "netjail: blocked\ncurl: (7) failed\nlast",
        "cnetjail: blocked\nurl: (7) failed\nlast",
        "curl: (7) failednetjail: blocked\n\nlast",
    ],
)
def test_a_result_has_both_lines_whole_when_netjail_interrupts_the_command(work, written):
    done = Result(7, "", written, work / "log.jsonl", [])
    assert done.stderr == "netjail: blocked\ncurl: (7) failed\nlast"
    assert done.messages == ["netjail: blocked"]


def test_what_a_mock_is_slow_to_handle_does_not_reach_the_next_tests_record(world):
    asker = socket.socket(type=socket.SOCK_DGRAM)
    with asker, socket.create_connection((WEB.v4, 80)) as client:
        client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert client.recv(1)
        client.sendall(b"GET / HTTP/1.1\r\n\r\n" * 200)
        for _ in range(100):
            asker.sendto(dns.message.make_query("late.example", "A").to_wire(), (RESOLVER.v4, 53))
        world.reset()
    ask("api.example.com")  # it is answered after all that came before it
    assert (world.seen.names, world.seen.requests) == ({"api.example.com"}, [])
