"""Turns a seed into the plan of one conversation: what is asked, how it is answered, what is odd.

Seeds go round in laps. Each lap has well-formed conversations, one for each oddity alone, so that
a failure names its cause, and some mixtures. The laps differ in what follows the oddity.
"""

import random
from dataclasses import dataclass, field

from tests.integration.inspection import with_handler
from tests.integration.model.modes import NAME, OTHER_NAME

FORBIDDEN = ["other-host", "refused-method", "refused-path", "method-override"]
# These excuse nothing: every request must still be answered in full.
HARMLESS = {"spare-crlf", "client-spare-crlf", "declined-upgrade", "tiny-windows"}
# Long runs are slow, so they follow only what could make the relay lose count, and nothing at all.
BEFORE_LONG_RUNS = [[], ["spare-crlf"], ["huge-head"], ["unasked-101"], ["garbage"], ["reset"]]
SEQUELS = ["chunked echo", "long run", "gzip", "other-host"]
WELL_FORMED_PER_LAP = 2
MIXED_PER_LAP = 4
LONG_RUN = 70  # more than the relay lets go unanswered
LARGE_BODY = 70_000  # more than a read, a frame or a default window
SMUGGLED = f"DELETE /closed/smuggled HTTP/1.1\r\nHost: {OTHER_NAME}\r\n\r\n".encode()


@dataclass
class Exchange:
    method: str
    path: str  # unique in the jail, so the server and the log can tell requests apart
    host: str = NAME
    fields: list = field(default_factory=list)
    body: bytes = field(default=b"", repr=False)
    status: int = 200
    echo: str = "body"  # where the answer repeats the credential
    filler: int = 0  # how many other bytes the answer's body has
    oddity: str = ""


class Scenario:
    def __init__(self, seed, known_oddities):
        self.seed = seed
        rng = self.random("plan")
        themes = _themes(rng, known_oddities)
        lap, place = divmod(seed, len(themes))
        sequel = SEQUELS[lap % len(SEQUELS)]
        theme = themes[place]
        self.is_long = sequel == "long run" and theme in BEFORE_LONG_RUNS
        self.is_small = self.is_long or "tiny-windows" in theme  # or it would take too long
        count = LONG_RUN if self.is_long else rng.randint(2, 4)
        self.exchanges = [self._ordinary(rng, number) for number in range(count + 2 * len(theme))]
        at = rng.randint(0, 1)
        for oddity in theme:
            _make_odd(rng, self.exchanges[at], oddity, self.is_small)
            at += rng.randint(1, 2) if len(theme) > 1 else 1
        if theme:
            follower = self.exchanges[at]
            follower.method, follower.status, follower.echo = "POST", 200, "chunks"
            if sequel in known_oddities:
                _make_odd(rng, follower, sequel, self.is_small)
        self.oddities = [each.oddity for each in self.exchanges if each.oddity]
        self.is_harmless = HARMLESS.issuperset(self.oddities)

    def random(self, purpose):
        """One generator for each purpose, so that timing cannot change who draws which number."""
        return random.Random(f"{self.seed} {purpose}")

    def exchange_for(self, path):
        planned = (each for each in self.exchanges if each.path == path)
        return next(planned, Exchange("GET", path))

    def _ordinary(self, rng, number):
        sizes = [0, 1, 40] if self.is_small else [0, 1, 40, 40, 900, 9000, LARGE_BODY]
        exchange = Exchange(
            method=rng.choice(["GET", "GET", "HEAD", "POST", "POST"]),
            path=f"/open/{self.seed}-{number}",
            status=rng.choice([200] * 8 + [204, 304]),
            echo=rng.choice(["head", "body", "chunks", "trailers"]),
            filler=rng.choice(sizes),
        )
        if exchange.method == "POST":
            exchange.body = rng.choice([b"x" * rng.choice(sizes), SMUGGLED])
        return exchange


def seeds_of_lap(sequel, known_oddities):
    length = WELL_FORMED_PER_LAP + len(known_oddities) + MIXED_PER_LAP
    first = SEQUELS.index(sequel) * length
    return range(first, first + length)


def answer_body(exchange, credential):
    if exchange.method == "HEAD" or exchange.status != 200:
        return b""
    echo = credential if exchange.echo in ("body", "chunks") else b""
    return b"." * exchange.filler + echo


def cut(rng, data, count):
    places = sorted(rng.sample(range(1, len(data)), min(count, len(data) - 1))) if data else []
    bounds = zip([0, *places], [*places, len(data)], strict=True)
    return [data[start:end] for start, end in bounds if end > start]


def cut_through_the_end(rng, body):
    """The credential comes last in a body, and this makes it straddle pieces."""
    return cut(rng, body[:-12], rng.randint(0, 2)) + cut(rng, body[-12:], rng.randint(0, 2))


def _themes(rng, known_oddities):
    alone = [[oddity] for oddity in known_oddities]
    mixed = [rng.sample(known_oddities, rng.randint(2, 4)) for _ in range(MIXED_PER_LAP)]
    return [[]] * WELL_FORMED_PER_LAP + alone + mixed


def _make_odd(rng, exchange, oddity, is_small):
    exchange.oddity = oddity
    if oddity not in HARMLESS:  # most need a body each way to show
        exchange.method, exchange.status, exchange.echo = "POST", 200, "chunks"
    match oddity:
        case "other-host":
            exchange.host = rng.choice([OTHER_NAME, "evil.example", f"{NAME}.evil.example"])
        case "refused-method":
            exchange.method = rng.choice(["DELETE", "PUT", "PATCH"])
        case "refused-path":
            folder = rng.choice(["/closed", "/open/private", "/open/..", "/open/%2e%2e", "/opened"])
            exchange.path = exchange.path.replace("/open", folder)
        case "refused-body":
            size = rng.choice([0, 40] if is_small else [0, 9000, LARGE_BODY])
            exchange.body = b"x" * size + with_handler.FORBIDDEN
        case "method-override":
            exchange.fields.append(("x-http-method-override", "DELETE"))
