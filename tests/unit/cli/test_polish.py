import os
import pty
import subprocess

import pytest

from netjail import __version__
from netjail.policy.model import Policy, effective
from netjail.policy.presets import preset_names
from tests.lab import NETJAIL


def test_version(netjail):
    assert netjail("--version").stdout == f"netjail {__version__}\n"


@pytest.mark.parametrize("command", ["run", "learn", "check", "report", "presets"])
def test_help_has_an_example(netjail, command):
    done = netjail(command, "--help")
    assert done.returncode == 0
    assert f"    netjail {command} " in done.stdout


@pytest.mark.parametrize(
    ("words", "suggestion"),
    [
        (["chek"], '"check"'),
        (["check", "--preset", "gihub"], '"github"'),
        (["presets", "opnai"], '"openai"'),
    ],
)
def test_a_slip_gets_a_suggestion(netjail, words, suggestion):
    done = netjail(*words)
    assert done.returncode == 125
    assert f"did you mean {suggestion}?" in done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("netjail lea", "learn"), ("netjail run --preset hug", "huggingface")]
)
def test_completion(netjail, typed, offered):
    shell = {
        "_NETJAIL_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    assert netjail(env=os.environ | shell).stdout == f"plain,{offered}\n"


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_unless_no_color(no_color, is_coloured):
    master, slave = pty.openpty()
    subprocess.run(
        [NETJAIL, "check", "a.example"], stdout=slave, env=os.environ | {"NO_COLOR": no_color}
    )
    assert (b"\x1b[" in os.read(master, 4096)) == is_coloured
    os.close(master)
    os.close(slave)


def test_no_colour_in_a_pipe(netjail):
    assert netjail("check", "a.example").stdout.startswith("block ")


def test_presets_are_listed_shown_and_valid(netjail):
    listed = [line.split()[0] for line in netjail("presets").stdout.splitlines()]
    assert listed == preset_names() == ["anthropic", "gemini", "github", "huggingface", "openai"]
    assert "api.github.com" in netjail("presets", "GitHub").stdout
    assert all(effective(Policy(presets=[name])).allow for name in listed)
