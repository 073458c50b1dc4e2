"""What the tests share: running commands, the mocks' records, and reading `doctor`."""

import json
import re
import shlex
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
WORLD = Path("/srv/world")
TOKEN = "the-real-token-1234"


def run(command, **options):
    """A string goes to bash. Standard error is joined to the output."""
    words = ["bash", "-eo", "pipefail", "-c", command] if isinstance(command, str) else command
    options = {"cwd": CHECKOUT, "input": "", **options}
    return subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def succeed(command, **options):
    done = run(command, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def write_as_root(path, text, mode="644"):
    succeed(["sudo", "install", "-D", "-m", mode, "/dev/stdin", path], input=text)


def shell_blocks(page, heading):
    """The commands under a heading of the manual."""
    text = (CHECKOUT / page).read_text()
    section = re.search(rf"(?ms)^#+ {heading}\n(.*?)(^##|\Z)", text)[1]
    return re.findall(r"(?s)```sh\n(.*?)```", section)


def events_in(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith('{"v":')]


def settings_in(report):
    """What `doctor` says to add. It indents those lines further than its prose."""
    return re.findall(r"(?m)^ {6}(\S.*)", report)


def options_in(report):
    return shlex.split(settings_in(report)[0])


class Seen:
    """What the mocks have seen since this was made."""

    def __init__(self):
        self._starts = {name: (WORLD / name).stat().st_size for name in ("requests", "questions")}

    @property
    def requests(self):
        return [json.loads(line) for line in self._since("requests").splitlines()]

    @property
    def hosts(self):
        return [request["host"] for request in self.requests]

    @property
    def names(self):
        return set(re.findall(r"query\[\w+\] (\S+)", self._since("questions")))

    def _since(self, name):
        return (WORLD / name).read_bytes()[self._starts[name] :].decode()


URLS = ["https://api.example.com/", "https://evil.example/", "http://169.254.169.254/"]


def assert_allowlist_holds(unjailed, netjail):
    """The arguments are the words that run curl, and those that run netjail, in one place."""
    seen = Seen()
    succeed([*unjailed, "-fsS", *URLS])
    assert seen.hosts == ["api.example.com", "evil.example", "169.254.169.254"]
    assert "evil.example" in seen.names

    seen = Seen()
    done = run([*netjail, "run", "--allow", "api.example.com", "--", "curl", "-fsS", *URLS])
    assert seen.hosts == ["api.example.com"], done.stdout
    assert seen.names == {"api.example.com"}
    assert "blocked evil.example [dns, not-allowed]" in done.stdout
    assert "blocked 169.254.169.254:80 [tcp, metadata]" in done.stdout
