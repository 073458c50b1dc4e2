import argparse
import os
import platform
import re
from pathlib import Path

from tests.bench import bodies, bursts, load, wear
from tests.bench.compare import compare
from tests.lab import Lab

parser = argparse.ArgumentParser("scripts/bench", description="Measure netjail in a sealed lab.")
parser.add_argument("--rounds", type=int, default=5, help="samples of each figure (default: 5)")
parser.add_argument("--only", default="", metavar="PATTERN", help="only rows whose title matches")
parser.add_argument("--load", action="store_true", help="the load and fault runs instead")
options = parser.parse_args()

processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
versions = f"Linux {platform.release()}, Python {platform.python_version()}"
print(f"{os.cpu_count()} cores, {processor}, {versions}\n")
lab = Lab(capture=False)
if options.load:
    assert lab.nginx
    for run in *load.CHECKED, *bursts.CHECKED, *wear.CHECKED, *bodies.CHECKED, load.tenfold:
        if re.search(options.only, run.__name__):
            lab.reset()
            print(f"- {run(lab, scale=1)}", flush=True)
else:
    for line in compare(lab, options.rounds, options.only):
        print(line, flush=True)
