"""Run agent.py in the sealed lab, first bare and then jailed. Start it with scripts/demo."""

import subprocess
from pathlib import Path

from tests.lab import EVIL, METADATA, PRIVATE, Lab

POLICY = 'allow: ["*.example.com"]\n'


def main():
    lab = Lab()
    runner = lab.runner()
    runner.write("agent.py", Path(__file__).with_name("agent.py").read_text())
    runner.write("policy.yaml", POLICY)

    def show(command):
        print(f"\n$ {command}", flush=True)
        runner.run(command.split(), stdout=None, stderr=subprocess.STDOUT).check_returncode()

    print("This runs in a sealed lab: every host is a mock, and nothing reaches the internet.")
    show("python agent.py")
    lab.world.seen.clear()
    show("cat policy.yaml")
    show("netjail run --policy policy.yaml -- python agent.py")

    seen = lab.world.seen
    if seen.reached(*EVIL, *METADATA, *PRIVATE) or "evil.example" in seen.names:
        raise SystemExit("demo: something that should have been blocked left the jail")
    print("\nThe lab saw no packet for the three blocked hosts, nor a lookup of evil.example.")


if __name__ == "__main__":
    main()
