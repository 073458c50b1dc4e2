"""From no policy to an enforced one."""

import re
import subprocess

import pytest
import yaml

from netjail import Policy
from tests.integration.commands import ask, curl, get, one_after_another, talk
from tests.integration.mirror import CONTENT, PACKAGE, Mirror
from tests.lab import EVIL, GREETING, METADATA, NETJAIL, PRIVATE, PYTHON, RESOLVER, SPARE, WEB, echo

BUILD = f"""set -e; export HOME=$(mktemp -dp $PWD); cd
    export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1
    git clone -q https://git.example.com/sample.git source
    {PYTHON} -m pip install -qt . --index-url https://mirror.example.com/simple/ {PACKAGE} $MORE
    for module in *.py; do {PYTHON} $module; done
    cat source/file"""
CALLS_HOME = """
import contextlib, urllib.request
with contextlib.suppress(OSError):
    urllib.request.urlopen("https://evil.example/")
"""


@pytest.fixture
def learn(jail, work):
    def run(script, *options):
        done = jail.netjail("learn", "--output", "p.yaml", *options, "--", "sh", "-c", script)
        assert "Traceback" not in done.stderr
        return done, (work / "p.yaml").read_text()

    return run


def test_learn_then_enforce_then_catch_a_dependency_that_calls_home(lab, world, jail, work, learn):
    names = "git.example.com", "mirror.example.com"
    mirror = Mirror(lab)
    mirror.serve(SPARE.v4, 443, lab.ca.server_context(*names))
    mirror.add_repository()
    mirror.add_wheel()
    mirror.add_wheel("newcomer", CALLS_HOME)
    for name in names:
        world.dns.set(name, SPARE.v4)

    done, text = learn(BUILD)
    assert (done.returncode, done.stdout) == (0, CONTENT)
    assert yaml.safe_load(text) == {"allow": list(names)}

    enforced = {"policy": work / "p.yaml", "options": ["--fail-on-block"]}
    done = jail.run(BUILD, **enforced)
    assert (done.returncode, done.stdout, done.blocked) == (0, CONTENT, [])

    done = jail.run(BUILD, env={"MORE": "newcomer"}, **enforced)
    assert (done.returncode, done.stdout) == (123, CONTENT)
    assert "blocked evil.example" in done.stderr
    assert (
        "| `block` | `evil.example` |"
        in jail.netjail("report", done.log, "--format", "markdown").stdout
    )
    assert not world.seen.reached(*EVIL)
    assert "evil.example" not in world.seen.names


def without_sizes(text):
    return re.sub(r", [\d.]+ (Ki)?B sent", "", text)


def test_ports_counts_and_suggestions(world, jail, work, learn):
    world.serve(WEB.v4, 4444, echo)
    world.dns.set("a.example.com", *WEB)
    passing = f"""curl -s https://www.example.com http://www.example.com http://{EVIL.v4}
        echo hi | nc -N v4.example.com 4444; getent hosts a.example.com >/dev/null"""
    inward = f"curl -s http://{PRIVATE.v4}:81 http://internal.example.com http://{METADATA.v4}"
    done, text = learn(f"{passing}; {inward}")
    assert without_sizes(text).splitlines()[1:6] == [
        "allow:",
        f"  - {EVIL.v4}:80  # 1 connection, by curl",
        "  - a.example.com  # 1 lookup, by getent, no connection",
        "  - v4.example.com:4444  # 1 connection, by nc",
        "  - www.example.com  # 2 connections, by curl",
    ]
    assert "by nc, 3 B sent\n" in text
    assert re.findall(r"#   - (.*?)  #", text) == [
        f"{PRIVATE.v4}:81",
        "{host: internal.example.com, private: true}",
    ]
    assert METADATA.v4 not in text

    again = jail.run(passing, policy=work / "p.yaml", options=["--fail-on-block"])
    assert (again.returncode, again.stdout) == (0, done.stdout)


def test_a_second_run_adds_to_the_file_and_keeps_comments(direct, learn):
    mine = '# mine\nallow:\n  - "*.example.com"  # because\nignore: [v6.example.org]\n'
    direct.write("p.yaml", mine)
    script = (
        f"curl -s https://api.example.com https://evil.example v6.example.org http://{PRIVATE.v4}"
    )
    done, text = learn(script)
    assert done.stdout == GREETING * 2
    added = "  - evil.example  # 1 connection, by curl\n"
    assert without_sizes(text).startswith(mine.replace('  - "*', f'{added}  - "*'))
    assert learn(script)[1] == text


def test_a_try_at_the_hosts_loopback_is_suggested(learn):
    _, text = learn("curl -s http://localhost:11434")
    assert "#   - localhost:11434  #" in text
    assert yaml.safe_load(text) is None


def test_the_command_cannot_write_its_own_rules(learn):
    done, text = learn("""echo 'allow: ["*"]' >> p.yaml""")
    assert done.returncode != 0
    assert "*" not in text


def test_hostile_names_reach_neither_the_policy_nor_the_terminal(learn):
    names = r"\027[2J.example", "::error::x.example", r"a\010-\032*.example", "##[error]<b>.example"
    hosts = (talk(WEB.v4, 80, get(name)) for name in ("::error::x", "*.example.com", "a #b"))
    done, text = learn(one_after_another(ask(RESOLVER.v4, *names), *hosts, curl("www.example.com")))
    assert yaml.safe_load(text) == {"allow": ["www.example.com"]}
    assert "malformed" in done.stderr
    assert not re.search(r"\x1b|::error|##\[|<b>", text + done.stderr)


def test_an_unwritable_output_stops_before_the_command_runs(jail, work):
    done = jail.netjail("learn", "--output", "missing/p.yaml", "--", "touch", "ran")
    assert done.returncode == 125
    assert "missing/p.yaml" in done.stderr
    assert not (work / "ran").exists()


def test_a_name_that_no_rule_may_hold_is_not_learnt(jail, world, learn):
    world.dns.set("a.localhost", WEB.v4)
    learn(one_after_another(talk(WEB.v4, 80, get("a.localhost")), ask(RESOLVER.v4, "b.localhost")))
    assert jail.netjail("check", "--policy", "p.yaml").returncode == 0


def test_what_is_saved_during_the_run_is_kept(jail, direct, work):
    script = "curl -s www.example.com; cat"
    command = [NETJAIL, "learn", "--output", "p.yaml", "--name", "agent", "--", "sh", "-c", script]
    learning = direct.popen(command, stdin=subprocess.PIPE)
    assert learning.stdout.readline()
    assert jail.netjail("deny", "agent", "evil.example", "--save").returncode == 0
    learning.communicate(timeout=60)
    learnt = yaml.safe_load((work / "p.yaml").read_text())
    assert learnt == {"allow": ["www.example.com"], "deny": ["evil.example"]}


def test_a_learnt_rule_does_not_lift_a_wildcards_methods(direct, learn):
    direct.write("p.yaml", 'allow:\n  - {host: "https://*.example.com", methods: [GET]}\n')
    _, text = learn("curl -s http://api.example.com")
    assert "api.example.com:80" in yaml.safe_load(text)["allow"]


def hosts_allowed_by(path):
    return {rule.host for rule in Policy.load(path).allow}


@pytest.mark.parametrize("room", [80, 0], ids=["little room", "none"])
def test_a_policy_is_not_grown_past_its_size_limit(direct, work, learn, room):
    padding = "# " + "x" * (2 * 1024 * 1024 - room - 30) + "\n"
    direct.write("p.yaml", f"allow:\n  - old.example.org\n{padding}")
    names = {"api.example.com", "www.example.com", "evil.example"}
    done, _ = learn(f"curl -s {' '.join(names)}")
    assert "p.learnt-1.yaml" in done.stderr
    assert hosts_allowed_by(work / "p.learnt-1.yaml") == names
    assert hosts_allowed_by(work / "p.yaml") == {"old.example.org", *(names if room else ())}
    assert done.returncode == (0 if room else 125)


@pytest.mark.parametrize(
    ("edit", "holder", "status"),
    [("s/old/new/", "p.yaml", 0), ("s/^allow:/{/", "p.learnt-1.yaml", 125)],
    ids=["sound", "broken"],
)
def test_a_save_from_outside_loses_nothing(direct, work, edit, holder, status):
    direct.write("p.yaml", "allow:\n  - old.example.org\n")
    script = "curl -s www.example.com; cat"
    learning = direct.popen([NETJAIL, "learn", "--output", "p.yaml", "--", "sh", "-c", script])
    assert learning.stdout.readline()
    direct.run(["sed", "-i", edit, "p.yaml"])
    _, errors = learning.communicate(timeout=60)
    assert learning.returncode == status
    assert holder in errors
    assert hosts_allowed_by(work / holder) - {"new.example.org"} == {"www.example.com"}
    assert "allow:\n  - old" not in (work / "p.yaml").read_text()


def test_the_command_cannot_lead_learn_to_another_file(jail, direct, work):
    direct.run("mkdir kept && touch victim")
    script = "curl -s www.example.com; mv kept moved; mkdir kept; ln -s ../victim kept/p.yaml"
    done = jail.netjail("learn", "--output", "kept/p.yaml", "--", "sh", "-c", script)
    assert "Device or resource busy" in done.stderr
    assert (work / "victim").read_text() == ""
    assert hosts_allowed_by(work / "kept/p.yaml") == {"www.example.com"}
