"""`report` on a log that is too large to hold."""

from tests.lab import NETJAIL, PYTHON
from tests.unit.cli.test_report import line


def test_a_million_distinct_lines_take_under_100_mib(direct, work):
    template = line(host="host%d.example")
    with open(work / "big", "w") as log:
        log.writelines(template % number for number in range(1_000_000))
    # A small parent of its own, since a child's peak starts from its parent's.
    peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [PYTHON, "-c", peak, NETJAIL, "report", log.name, "--format", "markdown"]
    *_, more, kib = direct.run(command, timeout=280).stdout.splitlines()
    assert more.startswith("999,000 more rows")
    assert int(kib) < 100 * 1024
