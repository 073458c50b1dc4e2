"""More questions than may be open at once."""

from netjail.relay.questions import MAX_OPEN
from tests.lab import PYTHON, WEB

COUNT = 40
PROGRAM = f"""
import netjail, sys
fetch = ["curl", "-s", "--parallel", "--parallel-immediate", "-w", "%{{http_code}}\\\\n"]
fetch += ["-o", "/dev/null", "http://host[1-{COUNT}].example.net/"]
done = netjail.run(fetch, on_ask=lambda question: True)
now_open = most_open = 0
for event in done.events:
    now_open += (event.event == "question") - (event.event == "answer")
    most_open = max(most_open, now_open)
print(most_open)
"""


def test_many_new_hosts_at_once_wait_their_turn(direct, world):
    world.dns.set("*.example.net", WEB.v4)
    done = direct.run([PYTHON, "-c", PROGRAM])
    *statuses, most_open = done.stdout.split()
    assert statuses == ["200"] * COUNT, done.stderr
    assert int(most_open) <= MAX_OPEN
