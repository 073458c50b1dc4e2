"""Runs each line of a file as a jailed shell command on a Ray cluster, and gathers the logs.

Usage: python on_ray.py on_ray.yaml tasks.txt net.jsonl
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

import netjail

# A task gets only these, since a worker's other variables may hold the cluster's token.
PASSED_VARIABLES = ("PATH", "HOME", "LANG", "SSL_CERT_FILE")


def task_environment() -> dict[str, str]:
    passed = {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}
    return passed | {  # for the policy to hide; they may differ from node to node
        "CLUSTER_FOLDER": ray.get_runtime_context().get_temp_dir(),
        "CLUSTER_TOKEN_FILE": os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token",
    }


@ray.remote(max_retries=0)  # a second try would hide that the first one's log was lost
def run_task(number: int, command: str, policy: netjail.Policy, timeout: float):
    """Returns the result or the error, and the log in either case."""
    # Each jail has a /tmp of its own, so no task sees another's folder.
    with TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        work, log = Path(folder, "work"), Path(folder, "net.jsonl")
        work.mkdir()
        log.touch()
        try:
            outcome = netjail.run(
                command,
                shell=True,
                policy=policy,
                labels={"task": str(number), "node": ray.util.get_node_ip_address()},
                log=log,
                cwd=work,
                env=task_environment(),
                timeout=timeout,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        except (netjail.NetjailError, subprocess.TimeoutExpired) as error:
            outcome = error
        return outcome, log.read_bytes()


def summary(outcome: netjail.CompletedProcess | Exception) -> dict[str, object]:
    if isinstance(outcome, Exception):
        return {"error": str(outcome)}
    return {
        "status": outcome.returncode,
        "stdout": outcome.stdout,
        "stderr": outcome.stderr,
        "blocked": [[each.host or each.address, each.port] for each in outcome.blocked],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy")
    parser.add_argument("tasks", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("log", type=argparse.FileType("ab"))
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each task")
    options = parser.parse_args()
    results, sys.stdout = sys.stdout, sys.stderr  # or Ray's own messages would land among them
    try:
        policy = netjail.Policy.load(options.policy)
        ray.init(address="auto", log_to_driver=False)
    except (netjail.PolicyError, ConnectionError, ray.exceptions.AuthenticationError) as error:
        sys.exit(str(error))

    tasks = {
        number: run_task.remote(number, line.strip(), policy, options.timeout)
        for number, line in enumerate(options.tasks, 1)
        if line.strip()
    }
    has_failed = False
    for number in list(tasks):
        try:
            outcome, lines = ray.get(tasks.pop(number))
        except ray.exceptions.RayError as error:  # its worker or its node died, for instance
            outcome, lines = error, b""
        options.log.write(lines)
        options.log.flush()
        print(json.dumps({"task": number, **summary(outcome)}), file=results, flush=True)
        has_failed |= isinstance(outcome, Exception)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
