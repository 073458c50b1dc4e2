import pytest

from netjail import __version__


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
