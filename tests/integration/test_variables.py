"""`env`, an optional secret, and `inspect: true`."""

import pytest

from tests.integration.commands import curl
from tests.lab import GREETING

GIVEN = {"APP_A": "1", "APP_KEY": "2", "NPM_TOKEN": "3", "TERM": "dumb", "KEY": "a-real-secret"}
POLICY = """
env: {keep: ["APP_*"], drop: ["*_KEY"], set: {Ci: "yes"}}
secrets: {KEY: {hosts: [api.example.com]}}
"""
OPTIONAL = """
allow: [api.example.com]
secrets:
  KEY: {hosts: [api.example.com], require: true, optional: true, allow_if_unset: [www.example.com]}
"""


def variables(done):
    assert done.returncode == 0, done.stderr
    pairs = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert {"PATH", "HOME", "LANG", "SSL_CERT_FILE"} <= pairs.keys()
    return {name: value[:8] for name, value in pairs.items() if name in (*GIVEN, "Ci")}


def test_env_holds_for_the_first_command_and_for_later_ones(jail):
    expected = {"APP_A": "1", "TERM": "dumb", "KEY": "netjail_", "Ci": "yes"}
    assert variables(jail.run(["env"], policy=POLICY, env=GIVEN)) == expected
    assert variables(jail.start(policy=POLICY, env=GIVEN).run(["env"])) == expected


@pytest.mark.parametrize("option", ["as_root", "text"])
def test_a_dropped_variable_is_not_in_inits_environment_either(jail, request, option):
    if option == "as_root":
        request.getfixturevalue("root")
    options = {"policy": "env: {keep: []}", "env": GIVEN, option: True}
    done = jail.run("cat /proc/[0-9]*/environ", **options)
    assert ("TERM=dumb" in done.stdout, "NPM_TOKEN" in done.stdout) == (True, False)


def test_a_policy_keeps_nothing_that_its_ceiling_drops(jail, direct):
    options = ["--ceiling", direct.write("ceiling.yaml", "env: {keep: [APP_A], set: {Ci: no}}")]
    done = jail.run(
        ["env"], policy='env: {keep: ["*"], set: {Ci: yes}}', options=options, env=GIVEN
    )
    assert variables(done) == {"APP_A": "1", "TERM": "dumb", "Ci": "no"}


def test_an_optional_secret_is_required_and_closes_the_login_only_if_it_is_set(jail):
    script = f"""curl -fsS -H 'Authorization: Bearer a-login' https://api.example.com/
        {" ".join(curl("https://www.example.com/"))}; echo "key: $KEY" """
    assert jail.run(script, policy=OPTIONAL).stdout == f"{GREETING}{GREETING}key: \n"
    assert jail.run(script, policy=OPTIONAL, env=GIVEN).stdout.startswith("key: netjail_")


def test_a_later_callers_optional_secret_does_not_enter(jail):
    done = jail.start(policy=OPTIONAL).run(["env"], env=GIVEN)
    assert variables(done)["KEY"] == "netjail_"


def test_an_optional_path_counts_only_if_it_exists(jail, direct, work):
    policy = (
        "files: {write: [., {path: /missing, optional: true}], hide: [{path: a, optional: true}]}"
    )
    assert jail.run("echo 1 > a; sleep 0.3", policy=policy).returncode == 0
    assert jail.run("cat a", policy=policy).stdout == ""


@pytest.mark.parametrize("where", ["policy", "ceiling"])
def test_inspect_closes_fronting_on_every_host(jail, direct, world, where):
    fronting = curl("-H", "Host: evil.example", "https://api.example.com/")
    assert jail.run(fronting, allow=["*"]).returncode == 0
    assert [x.host for x in world.seen.requests] == ["evil.example"]
    world.seen.clear()
    file = direct.write("p.yaml", 'inspect: true\nallow: ["*"]')
    options = {"allow": ["*"], "options": [f"--{where}", file]}
    assert jail.run(fronting, **options).refusals(host="api.example.com")
    assert world.seen.requests == []
    assert jail.run(curl("https://api.example.com/"), **options).stdout == GREETING
