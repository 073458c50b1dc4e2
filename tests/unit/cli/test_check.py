import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.lab import REPOSITORY

POLICY = """\
allow:
  - "*.example.com"
  - https://ci.example.org:8443
  - localhost:5432
deny:
  - up.example.com
"""


@pytest.fixture
def check(netjail):
    Path("p.yaml").write_text(POLICY)
    return lambda *words: netjail("check", "--policy", "p.yaml", *words)


def test_allowed_targets_name_the_rule_and_its_line(check):
    done = check(
        "A.example.com", "http://me:pw@b.example.com/x?y", "ci.example.org:8443", "localhost:5432"
    )
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "allow a.example.com:443 [tls, allowed]: by the rule *.example.com (p.yaml:2)",
        "allow b.example.com:80 [http, allowed]: by the rule *.example.com (p.yaml:2)",
        "allow ci.example.org:8443 [tls, allowed]: "
        "by the rule https://ci.example.org:8443 (p.yaml:3)",
        "allow 127.0.0.1:5432 [tcp, allowed]: by the rule localhost:5432 (p.yaml:4)",
    ]


def test_one_blocked_target_gives_status_1_and_each_says_why(check):
    done = check("a.example.com", "up.example.com", "a.example.com:22", "http://0xA9FEA9FE/")
    assert done.returncode == 1
    _, denied, port, metadata = done.stdout.splitlines()
    assert denied.endswith("denies it by the rule up.example.com (p.yaml:6)")
    assert port.endswith("add: a.example.com:22")
    assert metadata.startswith("block 169.254.169.254:80 [http, metadata]")


@pytest.mark.parametrize("words", [["--allow", "*.com"], ["a b"], ["gopher://a.example.com"]])
def test_a_bad_policy_or_target_gives_status_125(check, words):
    done = check(*words)
    assert (done.returncode, done.stdout) == (125, "")


def test_warnings_do_not_fail_a_valid_policy(check):
    done = check("--allow", "*.github.io")
    assert done.returncode == 0
    assert "*.github.io covers a shared hosting domain" in done.stderr


def test_show_prints_the_effective_policy_and_ruleset_but_no_password(netjail):
    Path("p.yaml").write_text(
        "presets: [anthropic]\nallow: [10.1.0.0/16:5432]\nproxy: http://me:hunter2@proxy.example:3128"
    )
    shown = netjail("check", "--policy", "p.yaml", "--show").stdout
    policy, ruleset = shown.split("table inet netjail")
    assert "https://api.anthropic.com" in yaml.safe_load(policy)["allow"]
    assert "10.1.0.0-10.1.255.255" in ruleset
    assert "hunter2" not in shown


def test_the_published_schema_is_current_and_fits_the_examples(netjail):
    schema = json.loads(netjail("check", "--schema").stdout)
    schema["properties"]["version"].pop("enum", None)  # pydantic 2.9 repeats `const` there
    assert schema == json.loads((REPOSITORY / "docs/policy.schema.json").read_text())
    for example in (REPOSITORY / "policies").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(example.read_text()), schema)
    jsonschema.validate(
        {"allow": [{"host": "a.example", "ports": [1, "2-3"]}], "publish": [80]}, schema
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"alow": []}, schema)


@pytest.mark.parametrize("proxy", ["proxy.example:3128", "10.1.2.3:3128"])
def test_the_policys_own_proxy_is_blocked_as_under_run(netjail, proxy):
    Path("p.yaml").write_text(f"proxy: http://{proxy}\nallow: ['{proxy}']")
    done = netjail("check", "--policy", "p.yaml", proxy)
    assert done.returncode == 1
    assert done.stdout.startswith(f"block {proxy} [tcp, proxy-port]")


def test_show_lists_what_files_comes_to_and_makes_nothing(netjail, tmp_path):
    (tmp_path / ".env").touch()
    flags = ["--write", ".", "--write", "out/", "--read-only", ".envrc", "--hide", ".env"]
    lines = [" ".join(x.split()) for x in netjail("check", "--show", *flags).stdout.splitlines()]
    assert set(lines) >= {
        "# read-only /",
        "# the jail's own /tmp",
        f"# writable {tmp_path}",
        f"# writable {tmp_path}/out (missing, so it is made)",
        f"# read-only {tmp_path}/.envrc (missing, so it is watched)",
        f"# hidden {tmp_path}/.env",
    }
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("policy", ["allow: [a.example]", "files: {write: []}"])
def test_a_deleted_working_folder_is_only_a_warning(netjail, tmp_path, monkeypatch, policy):
    (tmp_path / "p.yaml").write_text(policy)
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    done = netjail("check", "--policy", tmp_path / "p.yaml")
    assert (done.returncode, "the working folder is gone" in done.stderr) == (0, True)


def test_a_path_that_this_machine_lacks_is_only_a_warning(netjail):
    done = netjail("check", "--write", "missing")
    assert (done.returncode, "a run would stop here" in done.stderr) == (0, True)


def test_a_service_rule_is_explained_and_fits_the_schema(netjail):
    rule = {"host": "a.example.com", "service": "mcp", "tools": ["get_*"]}
    Path("p.yaml").write_text(json.dumps({"allow": [rule]}))
    done = netjail(
        "check", "--policy", "p.yaml", "--show", "--method", "POST", "https://a.example.com"
    )
    assert (
        "by the rule a.example.com as mcp (p.yaml:1); mcp then judges it by its body" in done.stdout
    )
    assert "tools:\n  - get_*" in done.stdout
    schema = json.loads(netjail("check", "--schema").stdout)
    jsonschema.validate({"allow": [rule]}, schema)
    del rule["service"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"allow": [rule]}, schema)
