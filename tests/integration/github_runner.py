"""A stand-in for GitHub's runner, which runs the action's own steps."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.integration.test_install import OFFLINE
from tests.lab import PYTHON, REPOSITORY, TIME_SCALE

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
INSTALL, JAIL = ACTION["runs"]["steps"]


@dataclass
class Step:
    status: int
    stdout: str
    stderr: str
    summary: str
    outputs: dict

    @property
    def commands(self):
        """The lines that the runner would obey."""
        lines = f"{self.stdout}\n{self.stderr}".splitlines()
        return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


class GitHubRunner:
    def __init__(self, direct):
        self.direct = direct
        self.leftovers = []
        self._numbers = itertools.count()
        self.variables = {
            "PATH": f"{direct.work}/stand-ins:{direct.environment['PATH']}",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(REPOSITORY),
            "RUNNER_TEMP": f"{direct.work}/_temp",
            "RUNNER_WORKSPACE": f"{direct.work}/project",
        }
        direct.run(["mkdir", "stand-ins", "_temp", "_actions"])
        for program in ("sudo", "apt-get", "apparmor_parser"):
            self.stand_in(program, f'echo {program} "$@" >>"$HOME/calls"')

    def stand_in(self, program, script):
        self.direct.write(f"stand-ins/{program}", f"#!/bin/sh\n{script}\n", 0o755)

    def start(self, step, context):
        """Returns the step's process, and a function that awaits it."""

        def expand(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], text)

        work, number = self.direct.work, next(self._numbers)
        names = ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH")
        files = {name: self.direct.write(f"_temp/{name}-{number}", "") for name in names}
        env = OFFLINE | self.variables | {name: str(path) for name, path in files.items()}
        env |= {name: expand(value) for name, value in step.get("env", {}).items()}
        script = self.direct.write(f"_temp/{number}.sh", expand(step["run"]))
        shell = "bash -eo pipefail {0}" if step["shell"] == "bash" else step["shell"]
        process = self.direct.popen(
            shell.format(script).split(),
            env=env,
            cwd=work / expand(step.get("working-directory", ".")),
        )

        def finish():
            stdout, stderr = process.communicate(timeout=110 * TIME_SCALE)
            summary, output, variables, folders = (file.read_text() for file in files.values())
            outputs = dict(line.split("=", 1) for line in output.split())
            self.variables |= dict(line.split("=", 1) for line in variables.split())
            self.variables["PATH"] = ":".join([*folders.split(), self.variables["PATH"]])
            self.leftovers += [outputs[name] for name in outputs.keys() & {"prefix", "log"}]
            return Step(process.returncode, stdout, stderr, summary, outputs)

        return process, finish

    def run(self, step, context):
        return self.start(step, context)[1]()

    def jail(self, run="", prefix=Path(PYTHON).parents[1], **inputs):
        """By default with the netjail under test, since installing one is slow."""
        defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        given = defaults | inputs | {"run": run}
        context = {f"inputs.{name}": value for name, value in given.items()}
        return self.run(JAIL, context | {"steps.install.outputs.prefix": str(prefix)})
