"""`--policy` given twice, in a real jail."""

from tests.integration.commands import curl
from tests.lab import GREETING, NETJAIL

KEY = "sk-lab-0123456789"
AGENT = "allow: [api.example.com]\nsecrets: {KEY: {hosts: [api.example.com]}}\n"
MINE = "allow: [www.example.com]\n"


def both(direct):
    first, second = direct.write("agent.yaml", AGENT), direct.write("mine.yaml", MINE)
    return ["--policy", first, "--policy", second]


def test_both_hold_and_the_real_key_stays_outside(jail, direct, work):
    script = """echo $KEY; curl -fsS https://api.example.com/ https://www.example.com/
        echo >>agent.yaml; echo >>mine.yaml; true"""
    done = jail.run(script, options=both(direct), env={"KEY": KEY})
    assert done.stdout.startswith("netjail_"), done.stderr
    assert done.stdout.endswith(GREETING * 2)
    assert ((work / "agent.yaml").read_text(), (work / "mine.yaml").read_text()) == (AGENT, MINE)


def test_a_change_is_saved_to_the_last(jail, direct, work):
    started = jail.start(options=both(direct), env={"KEY": KEY})
    direct.run([NETJAIL, "allow", "--save", started.id, "v4.example.com"]).check_returncode()
    assert (work / "agent.yaml").read_text() == AGENT
    assert "v4.example.com" in (work / "mine.yaml").read_text()


def test_learn_obeys_the_settings_of_its_file_beside_a_policy(jail, direct):
    direct.write("learnt.yaml", "limits: {names: 1}\n")
    fetch = curl("https://api.example.com/", "https://v4.example.com/")
    options = ["--output", "learnt.yaml", "--policy", direct.write("mine.yaml", MINE)]
    done = jail.netjail("learn", *options, "--", *fetch)
    assert done.stdout == GREETING
    assert "raise limits.names" in done.stderr


def test_run_and_check_say_that_a_limit_of_a_base_has_no_effect(jail, direct):
    direct.write("base.yaml", "limits: {names: 1}")
    top = direct.write("top.yaml", "extends: [base.yaml]")
    for words in ["run", "--quiet", "--policy", top, "true"], ["check", "--policy", top]:
        done = jail.netjail(*words)
        assert done.returncode == 0
        assert "base.yaml:1: limits.names has no effect" in done.stderr
