import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["netjail", "h11", "dns"]):
    from tests.fuzz.targets import TARGETS

RESULTS = Path(".cache/fuzz")


def fuzz(name: str, seconds: int) -> None:
    function, seeds = TARGETS[name]
    corpus = RESULTS / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-timeout=30"]
    atheris.Setup([sys.argv[0], str(corpus), *flags, "-print_final_stats=1"], function)
    atheris.Fuzz()


def fuzz_in_a_process(name: str, seconds: int) -> bool:
    command = [sys.executable, "-m", "tests.fuzz", "--here", f"--seconds={seconds}", name]
    done = subprocess.run(
        command, stderr=subprocess.STDOUT, stdout=subprocess.PIPE, errors="replace"
    )
    runs = re.search(r"number_of_executed_units: (\d+)|$", done.stdout)[1] or 0
    verdict = f"FAILED\n{done.stdout[-2500:]}" if done.returncode else "nothing found"
    print(f"{name}: {int(runs):,} inputs, {verdict}", flush=True)
    return done.returncode == 0


parser = argparse.ArgumentParser("scripts/fuzz", description="Fuzz each parser with atheris.")
parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at once")
parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()
if options.here:
    fuzz(*options.targets, options.seconds)
with ThreadPoolExecutor(options.jobs) as pool:
    sys.exit(
        not all(list(pool.map(lambda x: fuzz_in_a_process(x, options.seconds), options.targets)))
    )
