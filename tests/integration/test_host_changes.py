"""The host's hosts file and resolv.conf change during a run."""

import shlex

import pytest

from tests.integration.commands import ask
from tests.integration.process.test_resolv_conf import PLAIN_FILE, PRIVATE_FOLDERS
from tests.integration.process.wrappers import after
from tests.lab import (
    EVIL,
    METADATA,
    NETJAIL,
    OTHER_RESOLVER,
    PRIVATE,
    RESOLVER,
    SPARE,
    WEB,
    require,
    wait_until,
)
from tests.lab.jail import Running

NAME = "app.example.net"
LOOK_UP = f"getent ahostsv4 {NAME} | head -1 | cut -d' ' -f1"
FETCH = "curl -so /dev/null -w %{http_code}"
# As the C library behaves while it sees a resolv.conf like a pod's.
SEARCHING = "LOCALDOMAIN='a.corp.test b.corp.test' RES_OPTIONS=ndots:5"
WITH_SEARCH_LIST = f"nameserver {RESOLVER.v4}\nsearch a.corp.test b.corp.test\n"


def output(running, line):
    """Of one line, given to a jailed shell."""
    print(f'echo "$({line})"', file=running.process.stdin, flush=True)
    return running.process.stdout.readline().strip()


@pytest.fixture
def with_own_etc(direct, work):
    """Starts a shell in a jail whose host has `work/etc` for /etc, so that files can be renamed."""

    def start(*options):
        host = after(PRIVATE_FOLDERS.format(resolv_conf=PLAIN_FILE))
        words = [*host, NETJAIL, "run", "--log", "log.jsonl", *options, "--", "sh"]
        running = Running(direct.popen(words), work / "log.jsonl")
        assert output(running, "echo ready") == "ready"
        return running

    return start


@pytest.mark.parametrize("rule", [NAME, "*.example.net"])
def test_an_entry_is_changed_removed_and_added(lab, jail, world, rule):
    world.dns.set(NAME, SPARE.v4)
    lab.write_etc("hosts", f"{WEB.v4} {NAME}\n")
    running = jail.popen(["sh"], allow=[rule])
    assert output(running, LOOK_UP) == WEB.v4
    for entry, address in (
        (f"{EVIL.v4} {NAME}", EVIL.v4),
        ("", SPARE.v4),
        (f"{WEB.v4} {NAME}", WEB.v4),
    ):
        lab.write_etc("hosts", f"{entry}\n")
        wait_until(lambda new=address: output(running, LOOK_UP) == new, "the new address")


def test_a_hosts_file_that_is_renamed_into_place(with_own_etc, lab, direct, world):
    lab.write_etc("hosts", f"{WEB.v4} {NAME}\n")
    running = with_own_etc("--allow", "*.example.net")
    direct.write("new", f"{EVIL.v4} {NAME}\n")
    direct.run("mv new etc/hosts").check_returncode()
    # The address is the client's own, so the jail's view of the file plays no part.
    fetch = f"{FETCH} --resolve {NAME}:80:{SPARE.v4} http://{NAME}/"
    wait_until(lambda: output(running, fetch) and world.seen.reached(EVIL.v4), "the new server")


@pytest.mark.parametrize(
    ("address", "reason"), [(PRIVATE.v4, "private"), (METADATA.v4, "metadata")]
)
def test_a_new_entry_cannot_lead_inward(lab, jail, world, address, reason):
    lab.write_etc("hosts", f"{WEB.v4} {NAME}\n")
    running = jail.popen(["sh"], allow=[NAME])
    assert output(running, f"{FETCH} http://{NAME}/") == "200"
    lab.write_etc("hosts", f"{address} {NAME}\n")
    wait_until(lambda: output(running, f"{FETCH} http://{NAME}/") != "200", "the refusal")
    assert running.finish().refusals(host=NAME, reason=reason)
    assert not world.seen.reached(address)


@pytest.fixture
def proxied(lab, jail, world):
    """`start(first, second)` moves a jail's proxy, and returns the jail and who was asked."""

    def start(first, second):
        asked = []
        for address in first, second:

            def serve(connection, address=address):
                connection.recv(4096)
                asked.append(address)
                connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

            world.serve(address, 3128, serve)
        lab.write_etc("hosts", f"{first} proxy.test\n")
        running = jail.popen(["sh"], allow=[NAME], policy="proxy: http://proxy.test:3128")
        assert output(running, f"{FETCH} http://{NAME}/") == "204"
        lab.write_etc("hosts", f"{second} proxy.test\n")
        return running, asked

    return start


@pytest.mark.parametrize(
    ("first", "second"), [(SPARE.v4, WEB.v4), (PRIVATE.v4, "10.0.0.6"), (PRIVATE.v4, WEB.v4)]
)
def test_the_proxy_moves(proxied, first, second):
    running, asked = proxied(first, second)
    wait_until(lambda: output(running, f"{FETCH} http://{NAME}/") and second in asked, "the move")


@pytest.mark.parametrize(("first", "second"), [(SPARE.v4, PRIVATE.v4), (PRIVATE.v4, METADATA.v4)])
def test_the_proxy_cannot_move_inward(proxied, world, first, second):
    running, _ = proxied(first, second)
    wait_until(
        lambda: output(running, f"{FETCH} http://{NAME}/") == "502" or world.seen.reached(second),
        "the move",
    )
    assert not world.seen.reached(second)
    assert "start a new jail" in running.finish().stderr


@pytest.mark.parametrize(("address", "status"), [(PRIVATE.v4, "200"), (METADATA.v4, "502")])
def test_a_proxy_that_is_found_only_later(lab, jail, world, address, status):
    world.serve_site(address, 3128)
    running = jail.popen(["sh"], allow=[NAME], policy="proxy: http://proxy.test:3128")
    assert output(running, "echo ready") == "ready"
    lab.write_etc("hosts", f"{address} proxy.test\n{WEB.v4} {NAME}\n")
    wait_until(lambda: output(running, LOOK_UP) == WEB.v4, "the new file")
    assert output(running, f"{FETCH} http://{NAME}/") == status


def test_new_name_servers_and_a_new_search_list_are_used(with_own_etc, direct, world):
    world.dns.set(NAME, WEB.v4)
    world.dns.set(f"{NAME}.corp.test", EVIL.v4)
    running = with_own_etc("--allow", NAME)
    assert output(running, LOOK_UP) == WEB.v4
    direct.write("new", f"nameserver {OTHER_RESOLVER.v4}\nsearch corp.test\noptions ndots:5\n")
    direct.run("mv new etc/resolv.conf").check_returncode()
    wait_until(lambda: output(running, LOOK_UP) == EVIL.v4, "the new search list")
    assert world.seen.questions[-1].address == OTHER_RESOLVER.v4
    assert running.finish().blocked == []


def test_a_new_search_list_never_makes_a_denied_name(lab, jail, world):
    running = jail.popen(["sh"], policy=f"{{allow: [{NAME}], deny: ['*.evil.example']}}")
    assert output(running, LOOK_UP) == ""
    lab.write_etc("resolv.conf", f"nameserver {RESOLVER.v4}\nsearch evil.example\n")
    assert output(running, LOOK_UP) == ""
    assert world.seen.names == {NAME}


def test_a_completion_that_is_denied_later_is_not_answered_from_memory(lab, jail, world):
    lab.write_etc("resolv.conf", WITH_SEARCH_LIST)
    world.dns.set(f"{NAME}.a.corp.test", WEB.v4)
    running = jail.popen(["sh"], allow=[NAME], options=["--name", "searching"])
    assert output(running, LOOK_UP) == WEB.v4
    jail.netjail("deny", "searching", "*.corp.test").check_returncode()
    assert output(running, LOOK_UP) == ""


def test_a_jail_that_sees_the_hosts_search_list_is_refused_nothing(lab, jail, world):
    lab.write_etc("resolv.conf", WITH_SEARCH_LIST)
    world.dns.set(NAME, WEB.v4)
    done = jail.run(f"export {SEARCHING}; {LOOK_UP}; {LOOK_UP}", allow=[NAME])
    assert (done.stdout.split(), done.blocked) == ([WEB.v4] * 2, [])
    assert world.seen.names == {NAME}


@pytest.mark.parametrize("ends", [True, False], ids=["at the end", "during the run"])
def test_such_a_name_is_refused_if_the_program_meant_it(lab, jail, world, ends):
    lab.write_etc("resolv.conf", WITH_SEARCH_LIST)
    running = jail.popen(["sh"], allow=[NAME])
    assert output(running, f"getent ahostsv4 {NAME}.a.corp.test") == ""
    if not ends:
        wait_until(lambda: any(x.get("verdict") == "block" for x in running.events), "the refusal")
    assert running.finish().refusals(host=f"{NAME}.a.corp.test", reason="not-allowed")
    assert world.seen.packets == []


def test_the_relays_loop_opens_neither_file(direct, world, work):
    world.dns.set(NAME, WEB.v4)
    policy = direct.write("p.yaml", f"{{allow: [{NAME}], deny: [evil.example]}}")
    trace = [require("strace"), "-f", "-o", "trace", "-e", "trace=%file"]
    netjail = [NETJAIL, "run", "--log", "log.jsonl", "--policy", policy, "--"]
    script = f"test -e /begin; {LOOK_UP}; getent hosts other.example; {LOOK_UP}"
    assert direct.run([*trace, *netjail, "sh", "-c", script]).stdout.split() == [WEB.v4] * 2
    before, _, during = (work / "trace").read_text().rpartition('"/begin"')
    loop = before.split()[0]
    readers = {x.split()[0] for x in during.splitlines() if "/etc/resolv" in x or "/etc/hosts" in x}
    assert readers and loop not in readers


def test_a_hosts_file_that_never_ends_holds_nothing_up(with_own_etc, lab, direct, world):
    world.dns.set(NAME, EVIL.v4)
    lab.write_etc("hosts", f"{WEB.v4} {NAME}\n")
    lab.write_etc("nsswitch.conf", "hosts: dns\n")
    running = with_own_etc("--allow", NAME)
    direct.run("mkfifo new && mv new etc/hosts").check_returncode()
    look_up = shlex.join(ask(RESOLVER.v4, NAME))
    wait_until(lambda: output(running, look_up) == f"NOERROR {EVIL.v4}", "the answer from DNS")
