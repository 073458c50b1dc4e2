"""What can be checked of the deployments without a guest. tests/system runs them."""

import json
import sys

import kubernetes_validate
import pytest
import yaml

from netjail.config.model import Policy
from tests.integration.process.wrappers import refusing
from tests.lab import NETJAIL, REPOSITORY

EXAMPLES = REPOSITORY / "examples"
MAKE_PROFILE = [sys.executable, EXAMPLES / "docker/seccomp_profile.py"]
OLDEST_KUBERNETES = "1.33"  # as docs/deploying.md says


def manifests():
    return list(yaml.safe_load_all((EXAMPLES / "kubernetes/job.yaml").read_text()))


@pytest.mark.parametrize("version", [OLDEST_KUBERNETES, kubernetes_validate.latest_version()])
def test_the_job_fits_the_schema_of_kubernetes(version):
    for manifest in manifests():
        kubernetes_validate.validate(manifest, version, strict=True)

    _, job = manifests()
    context = job["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    context["procmount"] = context.pop("procMount")
    with pytest.raises(kubernetes_validate.ValidationError, match="procmount"):
        kubernetes_validate.validate(job, version, strict=True)


def test_the_policies_load():
    config_map, _ = manifests()
    for text in config_map["data"]["policy.yaml"], (EXAMPLES / "systemd/policy.yaml").read_text():
        assert list(Policy(**yaml.safe_load(text)).secrets) == ["API_TOKEN"]


def test_the_seccomp_profile_keeps_the_engines_other_rules(direct):
    default = {
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [
            {"names": ["read"], "action": "SCMP_ACT_ALLOW"},
            {"names": ["bpf", "setns"], "action": "SCMP_ACT_ERRNO"},
            {"names": ["chroot"], "action": "SCMP_ACT_ERRNO"},
        ],
    }
    done = direct.run(MAKE_PROFILE, input=json.dumps({"linux": {"seccomp": default}}))
    profile = json.loads(done.stdout)
    read, bpf, *added = profile["syscalls"]
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    assert read == default["syscalls"][0]
    assert bpf == {"names": ["bpf"], "action": "SCMP_ACT_ERRNO"}
    assert {rule["action"] for rule in added} == {"SCMP_ACT_ALLOW"}
    assert {rule["names"][0] for rule in added if "args" in rule} == {"unshare", "setns"}


@pytest.mark.parametrize("text", ["", "[]", '{"linux": {}}', '{"linux": {"seccomp": null}}'])
def test_no_seccomp_profile_is_made_from_nothing(direct, text):
    done = direct.run(MAKE_PROFILE, input=text)
    assert (done.returncode, done.stdout) == (1, "")
    assert "holds no seccomp profile" in done.stderr


def test_files_are_hidden_where_openat2_is_refused_as_under_dynamic_user(direct):
    direct.write("secret", "the text")
    netjail = [*refusing("openat2", "ENOSYS"), NETJAIL, "run", "--quiet"]
    done = direct.run([*netjail, "--hide", "secret", "--", "cat", "secret"])
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("call", ["chroot", "open_tree"])
def test_a_filter_that_refuses_a_call_for_mounting_is_named(direct, call):
    done = direct.run([*refusing(call), NETJAIL, "run", "--", "echo", "ran"])
    assert (done.returncode, done.stdout, call in done.stderr) == (125, "", True)


def test_a_filter_that_keeps_a_new_file_from_being_covered_ends_the_run(direct, work):
    direct.write("file", "old")
    direct.write("next", "new")
    netjail = [*refusing("setns"), NETJAIL, "run", "--read-only", "file"]
    process = direct.popen([*netjail, "--", "sh", "-c", "echo ready; sleep 600"])
    assert process.stdout.readline() == "ready\n"
    (work / "next").rename(work / "file")
    _, stderr = process.communicate()
    assert process.returncode == 125
    assert "allow setns in the seccomp filter" in stderr
