"""Answering from `watch` in a real terminal, from the desktop example, and from Python."""

import signal
import textwrap
from contextlib import closing

import pytest

from tests.integration.asking.asked import PATIENT, Asked, outcome
from tests.integration.commands import curl
from tests.integration.terminal import Terminal
from tests.lab import GREETING, METADATA, NETJAIL, PYTHON, REPOSITORY

FIRST, SECOND = "evil.example", "api.example.com"
KEYS = r"\[o\] allow once  \[r\] allow for this run  \[s\] allow and save  \[d\] deny\n"


def fetch(host):
    return curl(f"https://{host}/")


@pytest.fixture
def asked(jail, direct):
    return Asked(jail, direct.write("p.yaml", PATIENT))


@pytest.fixture
def terminal(direct, asked):
    with closing(Terminal(direct, [NETJAIL, "watch", asked.id])) as terminal:
        terminal.expect("q quits")
        yield terminal


def expect_question(terminal, host):
    terminal.expect(rf"\a\S+ question +{host}:443 from curl \[\S+/curl\]\n +{KEYS}")


@pytest.mark.parametrize(
    ("key", "answer", "passes", "asks_again"),
    [("o", "once", True, True), ("r", "allow", True, False), ("d", "deny", False, False)],
)
def test_a_key_answers(asked, terminal, work, key, answer, passes, asks_again):
    client = asked.popen(fetch(FIRST))
    expect_question(terminal, FIRST)
    terminal.press(key)
    assert (outcome(client) == (0, GREETING)) == passes
    assert [event.answer for event in asked.events("answer")] == [answer]

    again = asked.popen(fetch(FIRST))
    if asks_again:
        expect_question(terminal, FIRST)
    else:
        assert (outcome(again) == (0, GREETING)) == passes
    assert (work / "p.yaml").read_text() == PATIENT


def test_a_key_allows_and_saves(jail, asked, terminal, work):
    client = asked.popen(fetch(FIRST))
    expect_question(terminal, FIRST)
    terminal.press("s")
    terminal.expect("saved to")
    assert outcome(client) == (0, GREETING)
    assert (work / "p.yaml").read_text() == f"{PATIENT}allow:\n  - {FIRST}:443\n"


def test_a_key_that_comes_too_late_does_not_answer_the_next_question(
    asked, direct, terminal, world
):
    asked.popen(fetch(FIRST))
    expect_question(terminal, FIRST)
    second = asked.popen(fetch(SECOND))
    asked.question(2)
    assert SECOND not in terminal.transcript

    terminal.process.send_signal(signal.SIGSTOP)
    terminal.wait_until_stopped("netjail")
    asked.answer("deny", FIRST)
    terminal.press("r")
    terminal.process.send_signal(signal.SIGCONT)
    terminal.expect(f"{FIRST}:443 was denied")
    expect_question(terminal, SECOND)
    terminal.press("d")
    assert outcome(second)[0] != 0
    assert [event.answer for event in asked.events("answer")] == ["deny", "deny"]
    assert world.seen.packets == []


def test_the_jail_cannot_scroll_a_question_away(asked, terminal):
    asked.popen(fetch(FIRST))
    expect_question(terminal, FIRST)
    asked.run(curl(f"http://{METADATA.v4}/"))
    terminal.press("d")
    assert METADATA.v4 not in terminal.expect(rf"(?s).*?deny {FIRST}:443\n")[0]
    terminal.expect(rf"{METADATA.v4}:80  metadata from curl")


def test_the_desktop_example(asked, direct, work):
    """Its notify-send stands in for a desktop, and presses the first button."""
    direct.write("notify-send", '#!/bin/sh\necho "$@" >shown; echo once\n').chmod(0o755)
    path = f"{work}:{direct.environment['PATH']}"
    example = [PYTHON, REPOSITORY / "examples/ask_on_desktop.py", asked.id]
    front_end = direct.popen(example, env={"PATH": path})
    assert asked.run(fetch(FIRST)).stdout == GREETING
    assert f"Connect to {FIRST}:443?" in (work / "shown").read_text()
    assert [event.answer for event in asked.events("answer")] == ["once"]
    assert "allow once" in front_end.stdout.readline()
    asked.started.stop()
    assert outcome(front_end)[0] == 0


@pytest.fixture
def program(direct):
    prelude = f"""
        import asyncio, threading, netjail
        from pytest import raises
        GREETING, TEXT = {GREETING!r}, dict(capture_output=True, text=True)
        FIRST, SECOND = {fetch(FIRST)}, {fetch(SECOND)}
    """

    def run(source):
        done = direct.run([PYTHON, "-P", "-c", textwrap.dedent(prelude + source)])
        assert (done.returncode, done.stderr) == (0, "")

    return run


def test_on_ask_with_run(program, world):
    program("""
        urls = FIRST + SECOND[-1:] + ["http://93.184.215.20/"]
        done = netjail.run(urls, on_ask=lambda event: event.host.endswith(".com"), **TEXT)
        assert done.stdout == GREETING
        assert [event.reason for event in done.blocked] == ["denied", "no-name"]
    """)
    assert world.seen.names == {SECOND}


def test_saying_no_to_an_address_shuts_out_no_allowed_name(program):
    program("""
        urls = ["curl", "-4s", "https://93.184.215.10/", "https://api.example.com/"]
        policy = netjail.Policy(allow=["api.example.com"])
        done = netjail.run(urls, policy=policy, on_ask=lambda event: False, **TEXT)
        assert done.stdout == GREETING
        assert [x.details["detail"] for x in done.blocked] == ["the answer to the question was no"]
    """)


def test_on_ask_with_a_jail_holds_no_event_up(program):
    program("""
        asked, has_closed = [], threading.Event()
        def on_ask(event):
            asked.append((event.host, event.port, event.process))
            assert jail.run(SECOND, **TEXT).stdout == GREETING and has_closed.wait(60)
            return "once"
        on_event = lambda event: event.event == "close" and has_closed.set()
        policy = netjail.Policy(allow=["api.example.com"], limits={"ask_seconds": 200})
        with netjail.Jail(policy=policy, on_ask=on_ask, on_event=on_event) as jail:
            assert [jail.run(FIRST, **TEXT).stdout for _ in range(2)] == [GREETING] * 2
        assert asked == [("evil.example", 443, "curl")] * 2
    """)


def test_on_ask_may_be_a_coroutine(program):
    program("""
        async def on_ask(event):
            await asyncio.sleep(0)
            return True
        async def main():
            assert (await netjail.run_async(FIRST, on_ask=on_ask, **TEXT)).stdout == GREETING
            async with netjail.Jail(on_ask=on_ask) as jail:
                assert (await jail.run_async(FIRST, **TEXT)).stdout == GREETING
        asyncio.run(main())
    """)


def test_a_fault_in_on_ask_ends_the_jail_and_allows_nothing(program, world):
    program("""
        with raises(ZeroDivisionError):
            netjail.run(FIRST, on_ask=lambda event: 1 / 0, **TEXT)
        with raises(TypeError, match="must return True, False"):
            netjail.run(FIRST, on_ask=lambda event: "no", **TEXT)
        with raises(ZeroDivisionError), netjail.Jail(on_ask=lambda event: 1 / 0) as jail:
            jail.run(FIRST, **TEXT)
    """)
    assert world.seen.packets == []
