"""Generated conversations, well-formed and odd, through each of the HTTP relays.

The server gets no request that the policy refuses, all that it gets is logged, the client never
gets the secret, and nothing hangs. `MODEL_SEEDS=17` plays one seed again, and `MODEL_SEEDS=0-2000`
plays more (add `--timeout 0`). A seed fixes the messages, but not how the two sides interleave.
"""

import os
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.integration.model.conversation import PATIENCE, oddities_of
from tests.integration.model.modes import MODES, SECRET
from tests.integration.model.rebuild import readings
from tests.integration.model.scenario import SEQUELS, seeds_of_lap
from tests.integration.model.stage import Stage

CHOSEN_SEEDS = os.environ.get("MODEL_SEEDS")


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)
def test_the_invariants_hold(mode, lab, jail, work, capfd):
    failures, tally = [], Counter()
    with ExitStack() as cleanup:
        stage = Stage(mode, lab, jail, work, cleanup)
        for seed in seeds(mode):
            began = time.monotonic()
            conversation, faults = stage.play(seed)
            messages = capfd.readouterr().err.splitlines()
            faults += [line for line in messages if "internal error" in line]
            tally += count(conversation)
            if faults:
                failures.append((conversation, faults))
                if time.monotonic() - began > PATIENCE / 2:
                    break  # more faults that must be waited for would take minutes
    if failures:
        pytest.fail(report(failures), pytrace=False)
    assert SECRET not in stage.log.read_bytes()
    if not CHOSEN_SEEDS:  # a relay that let nothing through would keep every invariant
        assert tally["served"] > tally["planned"] / 4, tally
        assert tally["echoed"] > tally["served"] / 2, tally


def seeds(mode):
    if CHOSEN_SEEDS:
        first, _, last = CHOSEN_SEEDS.partition("-")
        return range(int(first), int(last or first) + 1)
    sequels = SEQUELS if mode.swaps_secret else ["long run", "other-host"]  # the rest seek leaks
    every = [seed for sequel in sequels for seed in seeds_of_lap(sequel, oddities_of(mode))]
    return every[::4] if mode.is_end_to_end else every  # there the relay sees no HTTP


def count(conversation):
    echo = conversation.echo.encode()
    seen = readings(bytes(conversation.near.received), conversation.mode.is_http2)
    served = len(conversation.server.arrivals)
    echoed = sum(data.count(echo) for _, data in seen)
    return Counter(
        planned=len(conversation.scenario.exchanges), served=served, echoed=min(echoed, served)
    )


def report(failures):
    summary = [
        f"{conversation.title}: {'; '.join(faults[:3])}" for conversation, faults in failures
    ]
    first, _ = failures[0]
    again = f"MODEL_SEEDS={first.scenario.seed} plays the first of them again:"
    return "\n".join([*summary, "", again, str(first)])
