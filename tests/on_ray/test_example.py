"""examples/on_ray.py, as a user runs it on a cluster of two nodes."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.lab import GREETING, REPOSITORY, read_log, wait_until
from tests.lab.processes import finish
from tests.on_ray.cluster import (
    GCS_PORT,
    OBJECT_MANAGER_PORT,
    PROBE,
    RAYLET_PORT,
    SLOW,
    WORKER_PORTS,
    equip,
)

EXAMPLE = REPOSITORY / "examples/on_ray.py"
POLICY = REPOSITORY / "examples/on_ray.yaml"
TASKS = 200
WAYS = ("ports", "sockets", "files", "descriptors", "variables", "object_store")

pytestmark = pytest.mark.timeout(3 * SLOW)


def start_example(node, commands, *options, policy=POLICY):
    (node.work / "net.jsonl").unlink(missing_ok=True)
    node.write("tasks.txt", "\n".join(commands))
    return node.popen(["python", EXAMPLE, policy, "tasks.txt", "net.jsonl", *options])


def results_of(example, status=0):
    done = finish(example, timeout=2 * SLOW)
    assert done.returncode == status, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def log_of(cluster):
    return read_log(cluster.head.work / "net.jsonl")


def probed_under(cluster, policy):
    """The node that ran one probe, the other node, and what the probe found."""
    example = start_example(cluster.head, [PROBE], policy=cluster.head.write("p.yaml", policy))
    [result] = results_of(example)
    address = log_of(cluster)[0].labels["node"]
    own, other = sorted(cluster.nodes, key=lambda node: node.address != address)
    return own, other, json.loads(result["stdout"])["found"]


def open_ports(cluster, *nodes):
    return {f"{node.address}:{port}" for node in nodes for port in cluster.listeners[node]}


@pytest.mark.parametrize("name", ["head", "other"])
def test_without_a_jail_a_task_reaches_all_of_ray(cluster, name):
    """The twin of the next test: the same probe, as a plain Ray task."""
    node = getattr(cluster, name)
    ports = cluster.listeners[node]
    assert cluster.listeners[cluster.head][GCS_PORT] == "gcs_server"
    assert ports[RAYLET_PORT] == ports[OBJECT_MANAGER_PORT] == "raylet"
    assert "ray::Idler" in map(ports.get, WORKER_PORTS)

    found = json.loads(cluster.drive("run_unjailed", node.address, PROBE))["found"]
    assert open_ports(cluster, *cluster.nodes) | {f"127.0.0.1:{RAYLET_PORT}"} <= {*found["ports"]}
    assert sorted(Path(path).name for path in found["sockets"]) == ["plasma_store", "raylet"]
    assert found["files"] == cluster.targets[node]["files"]
    assert {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & {*found["variables"]}
    assert found["descriptors"] and found["object_store"]


def test_tasks_on_two_nodes_reach_their_host_and_nothing_of_ray(cluster, world):
    results = results_of(start_example(cluster.head, [PROBE] * TASKS))

    addresses = {node.address for node in cluster.nodes}
    rays_ports = {(a, port) for a, port in cluster.targets[cluster.head]["ports"] if a in addresses}
    assert [result["task"] for result in results] == list(range(1, TASKS + 1))
    for result in results:
        assert (result["status"], result["stderr"]) == (0, "")
        nothing = {way: [] for way in WAYS}
        assert json.loads(result["stdout"]) == {"greeting": GREETING, "found": nothing}
        assert set(map(tuple, result["blocked"])) == rays_ports
    assert sum(request.host == "api.example.com" for request in world.seen.requests) == TASKS

    report = cluster.head.run("netjail report net.jsonl --by label:task,node --format json")
    assert (report.returncode, report.stderr) == (0, "")
    rows = json.loads(report.stdout)
    expected = [("allow", "api.example.com", 443), *(("block", *each) for each in rays_ports)]
    assert {
        (x["labels"]["task"], x["verdict"], x["host"] or x["address"], x["port"]): x["count"]
        for x in rows
    } == {(str(task), *row): 1 for task in range(1, TASKS + 1) for row in expected}
    tasks_by_node = Counter(row["labels"]["node"] for row in rows if row["verdict"] == "allow")
    print(tasks_by_node)
    assert tasks_by_node.keys() == addresses


@pytest.mark.parametrize("nested", ["false", "true"], ids=["default", "mounts-alone"])
def test_without_files_the_token_can_be_read_but_ports_and_sockets_stay_closed(cluster, nested):
    own, _, found = probed_under(cluster, f"allow: [api.example.com]\nnested_sandboxes: {nested}")
    assert found == {way: [] for way in WAYS} | {"files": cluster.targets[own]["files"]}


def test_a_rule_for_the_clusters_range_opens_the_other_nodes(cluster):
    own, other, found = probed_under(cluster, 'allow: [api.example.com, "10.1.0.0/16:*"]')
    assert open_ports(cluster, other) <= {*found["ports"]}
    decisions = [event for event in log_of(cluster) if event.event == "decision"]
    assert {x.reason for x in decisions if x.address == other.address} == {"allowed"}
    assert {x.reason for x in decisions if x.address == own.address} == {"this-host"}


def test_a_secret_of_the_node_reaches_a_task_as_a_placeholder(cluster):
    policy = "secrets: {TOKEN: {hosts: [api.example.com], from_file: /run/secrets/token}}"
    example = start_example(cluster.head, ["echo $TOKEN"], policy=cluster.head.write("p", policy))
    assert results_of(example)[0]["stdout"].strip() not in ("", cluster.token)


def test_a_task_that_fails_is_a_result_like_any_other(cluster):
    commands = ["curl -s https://evil.example/", "", r"printf '\377'"]
    failed, garbled = results_of(start_example(cluster.head, commands))
    assert (failed["status"], failed["blocked"]) == (6, [["evil.example", None]])
    assert (garbled["task"], garbled["stdout"]) == (3, "\N{REPLACEMENT CHARACTER}")


def test_a_task_that_overruns_keeps_its_log(cluster):
    results = results_of(start_example(cluster.head, ["sleep 1000"] * 2, "--timeout=1"), status=1)
    assert ["timed out" in result["error"] for result in results] == [True, True]
    assert [x.labels["task"] for x in log_of(cluster) if x.event == "exit"] == ["1", "2"]


def test_a_jail_ends_with_its_worker(cluster):
    def has_sleeper(node):
        return node.run(["pgrep", "-xf", "sleep 1000"]).returncode == 0

    example = start_example(cluster.head, ["sleep 1000"])
    [node] = wait_until(lambda: [*filter(has_sleeper, cluster.nodes)], "the task", SLOW)
    [worker] = node.run(["pgrep", "-f", "^ray::run_task"]).stdout.split()
    node.run(["kill", "-KILL", worker]).check_returncode()
    assert "died" in results_of(example, status=1)[0]["error"]
    wait_until(lambda: not has_sleeper(node), "the jail to end")


def test_a_jail_that_cannot_start_is_reported_with_its_cause(cluster):
    policy = cluster.head.write("p.yaml", "files: {hide: [$UNSET]}")
    [result] = results_of(start_example(cluster.head, ["true"], policy=policy), status=1)
    assert result["error"].startswith('hide "$UNSET": the variable UNSET is unset')


def test_ray_raises_what_netjail_raised(cluster):
    policy_error, failed_command = cluster.drive("name_what_is_raised").splitlines()
    assert policy_error.startswith("PolicyError: missing.yaml: cannot read the policy")
    assert failed_command.startswith("CalledProcessError") and "status 3" in failed_command


@pytest.mark.parametrize(
    ("policy", "cause"), [("missing.yaml", "cannot read the policy"), (POLICY, "running Ray")]
)
def test_with_no_policy_or_no_cluster_the_example_says_so(lab, policy, cause):
    with closing(lab.node()) as node:
        equip(node)
        done = finish(start_example(node, ["true"], policy=policy), timeout=SLOW)
    assert done.returncode == 1
    assert cause in done.stderr and "Traceback" not in done.stderr
