"""The README's session is real: its commands give its output."""

import re

from tests.lab import REPOSITORY
from tests.lab.jail import untangled


def comparable(output):
    """curl's words and bytes vary with its version, and netjail's line may come first or last."""
    output = re.sub(r"[\d.]+ (Ki)?B sent", "sent", output)
    return sorted(re.sub(r"(curl: \(\d+\)).*", r"\1", untangled(output)).splitlines())


def test_the_first_screen_gets_from_nothing_to_an_enforced_policy(direct):
    session = re.search(r"```console\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", session[1])
    assert len(steps) == 3
    for command, output in steps:
        assert comparable(direct.run(f"{command} 2>&1").stdout) == comparable(output)
