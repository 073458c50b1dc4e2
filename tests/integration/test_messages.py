"""What the user reads on standard error."""

from tests.integration.commands import ask, curl, get, one_after_another, talk
from tests.lab import GREETING, METADATA, RESOLVER, WEB

NAME = "api.example.com"


def messages_and_summary(jail, command):
    done = jail.run(one_after_another(command, ["sh", "-c", "echo finished >&2"]))
    return done.stderr.split("finished\n")


def test_a_run_with_no_refusal_says_nothing(jail):
    done = jail.run(curl(f"https://{NAME}/"), allow=[NAME])
    assert (done.stdout, done.stderr) == (GREETING, "")


def test_a_refusal_names_the_host_and_the_rule_that_would_allow_it(jail):
    done = jail.run(curl("https://evil.example/"))
    assert done.stdout == ""
    assert "add: evil.example" in done.messages[0]


def test_a_metadata_refusal_suggests_no_rule(jail):
    done = jail.run(curl(f"http://{METADATA.v4}/"))
    assert METADATA.v4 in done.messages[0]
    assert "metadata" in done.messages[0]
    assert "add:" not in done.stderr


def test_each_destination_is_announced_once(jail):
    messages, _ = messages_and_summary(jail, ask(RESOLVER.v4, *["a.example", "b.example"] * 20))
    first, second = messages.splitlines()
    assert "a.example" in first
    assert "b.example" in second


def test_a_summary_follows_the_commands_last_words(jail):
    _, summary = messages_and_summary(jail, ask(RESOLVER.v4, *["evil.example"] * 7))
    assert summary.startswith("netjail:")
    assert "7" in summary


def test_many_destinations_make_no_flood(jail):
    done = jail.run(ask(RESOLVER.v4, *(f"host{number}.example" for number in range(300))))
    assert done.refusals() == 300
    assert 0 < len(done.stderr.splitlines()) < 50


def test_quiet_silences_messages_but_not_the_log(jail):
    done = jail.run(ask(RESOLVER.v4, "evil.example"), options=["--quiet"])
    assert done.stderr == ""
    assert done.refusals(host="evil.example") == 1


def test_a_name_cannot_send_control_codes_to_the_terminal(jail):
    for command in ask(RESOLVER.v4, r"\027[2J.example"), talk(WEB.v4, 80, get("\x1b[2J.example")):
        done = jail.run(command)
        assert done.messages
        assert "\x1b" not in done.stderr
