"""The example Job under `podman kube play`, which is no cluster."""

import json

import pytest

from tests.system.guest import CHECKOUT, TOKEN, Seen, events_in, succeed

JOB = (CHECKOUT / "examples/kubernetes/job.yaml").read_text()
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "agent"},
    "stringData": {"api-token": TOKEN},
}

pytestmark = pytest.mark.usefixtures("podman")


def play(job):
    """Returns the container's status and output."""
    # Podman ignores the Job's seccomp profile, and its own ties `chroot` to this capability.
    job = job.replace("{drop: [ALL]}", "{drop: [ALL], add: [SYS_CHROOT]}")
    succeed("podman kube play --replace -", input=f"{json.dumps(SECRET)}\n---\n{job}")
    try:
        return int(succeed("podman wait agent-pod-agent")), succeed("podman logs agent-pod-agent")
    finally:
        succeed("podman pod rm --force agent-pod")


def test_the_job_reaches_its_host_with_the_secret():
    seen = Seen()
    status, output = play(JOB)
    assert status == 0, output
    assert seen.requests == [
        {"host": "api.example.com", "authorization": f"Bearer {TOKEN}", "path": "/"}
    ]
    assert events_in(output)[-1]["allowed"] == 1


def test_the_job_reaches_no_other_host():
    seen = Seen()
    status, output = play(JOB.replace("https://api.example.com/", "https://evil.example/"))
    assert status == 6, output  # curl's, for a name that has no address
    assert seen.requests == []
    assert "evil.example" not in seen.names


def test_without_an_unmasked_proc_the_job_is_told_to_ask_for_one():
    as_in_a_cluster = "env:\n            - {name: KUBERNETES_SERVICE_HOST, value: cluster.invalid}"
    status, output = play(JOB.replace("procMount: Unmasked", "").replace("env:", as_in_a_cluster))
    assert status == 125
    assert "netjail:   procMount: Unmasked\n" in output
