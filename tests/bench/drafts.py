"""What a draft costs: `builtin:workspace`, beside a jail that writes straight to the project."""

from pathlib import Path
from time import perf_counter

from tests.lab import NETJAIL, PYTHON

_PROJECT = """
import os, sys
scale = int(sys.argv[1])
def fill(top, folders, text):
    for folder in range(folders):
        os.makedirs(f"{top}{folder}")
        for number in range(50):
            with open(f"{top}{folder}/m{number}.py", "w") as file:
                file.write(text)
fill("src/p", 100 * scale, "".join(f"def f{n}(x):\\n    return x + {n}\\n" for n in range(100)))
fill("build/p", 2_000 * scale, "")
open(".gitignore", "w").write("build/\\n__pycache__/\\n")
open("test_all.py", "w").write('''
import importlib, pytest
@pytest.mark.parametrize("name", [f"src.p{x}.m{y}" for x in range(10) for y in range(50)])
def test(name):
    assert importlib.import_module(name).f1(1) == 2
''')
"""
# The first call is not timed: it fills the caches, git's index among them.
_TIMED = """
import statistics, subprocess, sys, timeit
run = lambda: subprocess.run(sys.argv[2:], check=True, capture_output=True)
print(statistics.median(timeit.repeat(run, number=1, repeat=1 + int(sys.argv[1]))[1:]))
"""


def start(scale: int, contender) -> float:
    """Until the command runs."""
    project = _project(contender, scale)
    began = perf_counter()
    process = contender.runner.popen([*_jail(contender), "echo"], cwd=project)
    assert process.stdout.readline(), process.stderr.read()
    seconds = perf_counter() - began
    assert process.wait() == 0
    return seconds * 1e3


def git_status(contender) -> float:
    return _timed(contender, 20, "git", "status")


def test_run(contender) -> float:
    return _timed(contender, 3, PYTHON, "-m", "pytest", "-q", "test_all.py")


def _timed(contender, times: int, *command) -> float:
    """Without a draft, it runs outside any jail."""
    jail = _jail(contender) if contender.name == "with a draft" else []
    words = [*jail, PYTHON, "-c", _TIMED, str(times), *command]
    done = contender.runner.run(words, cwd=_project(contender, 1), timeout=300)
    assert done.returncode == 0, done.stderr
    return float(done.stdout) * 1e3


def _jail(contender) -> list:
    has_draft = contender.name == "with a draft"
    return [
        NETJAIL,
        "run",
        *(["--policy", "builtin:workspace"] if has_draft else ["--write", "."]),
        "--",
    ]


def _project(contender, scale: int) -> Path:
    runner = contender.runner
    if not (project := runner.work / f"project-{scale}").exists():
        runner.run(["git", "init", "-q", project]).check_returncode()
        runner.run(
            [PYTHON, "-c", _PROJECT, str(scale)], cwd=project, timeout=600
        ).check_returncode()
        commit = "git add .; git -c user.name=Lab -c user.email=a@b commit -qm All; sync -f ."
        runner.run(commit, cwd=project, timeout=600).check_returncode()
    return project
