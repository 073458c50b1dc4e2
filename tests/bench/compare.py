"""The comparison: contenders take turns, and each row gives medians, spread and ratios."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from operator import truediv
from statistics import median
from typing import NamedTuple

from tests.bench import drafts, measures, models
from tests.bench.contenders import (
    RESOLVER,
    Contender,
    crowded_jails,
    netjail,
    publish_packages,
    start_contenders,
    start_http3,
    start_world,
)
from tests.bench.slow_link import slow_link
from tests.lab import NGINX, Lab
from tests.lab.nginx import Nginx

EVERYONE = ("netjail", "direct", "srt", "HAProxy", "sandlock")
STARTED = ("netjail exec", "direct")
CROWDED = ("naming", "not naming")
DRAFTED = ("with a draft", "with none")
JUDGED = ("with a service", "only inspected")
INSPECTORS = ("netjail, inspecting", "mitmproxy")


class Row(NamedTuple):
    title: str
    measure: Callable[[Contender], float]
    contenders: tuple[str, ...]  # the first is the one that ratios are about
    rounds_factor: float = 1
    is_far: bool = False  # over the slow link


ROWS = (
    Row("20 ms away: `npm install` of 100 packages, ms", measures.npm_install, STARTED, 3, True),
    Row("20 ms away: first byte, ms", measures.first_byte, STARTED, 2, True),
    Row("`true` in a started jail, ms", measures.start_up, ("netjail exec", "srt", "sandlock"), 3),
    Row("`true` from Python, ms", measures.command_from_python, ("Jail.run", "subprocess.run")),
    Row("start to exit of `true`, ms", measures.start_up, ("netjail", "srt", "sandlock"), 3),
    *(
        Row(
            f"1 GiB {way} over {scheme.upper()}, MB/s",
            partial(measures.bulk, scheme, way),
            EVERYONE,
        )
        for scheme in ("https", "http")
        for way in ("download", "upload")
    ),
    Row(
        "1 GiB download over HTTP/3, MB/s", measures.http3_download, ("netjail, with UDP", "direct")
    ),
    Row(
        "new HTTPS connection and request, new curl, ms", measures.new_process_request, EVERYONE, 2
    ),
    Row(
        "new HTTPS connection and request, warm curl, ms",
        measures.new_connection_request,
        EVERYONE,
        2,
    ),
    Row("1,000 processes: new connection, new curl, ms", measures.new_process_request, CROWDED, 6),
    Row(
        "1,000 processes: new connection, warm curl, ms",
        measures.new_connection_request,
        CROWDED,
        6,
    ),
    # wrk cannot use srt's proxy, and srt gives a program no DNS.
    Row(
        "keep-alive HTTPS requests a second",
        measures.keep_alive,
        ("netjail", "direct", "HAProxy", "sandlock"),
    ),
    Row("repeated DNS lookup, µs", measures.repeated_lookup, ("netjail", "direct"), 3),
    Row("idle memory of one of 50, MiB PSS", measures.idle_memory, ("netjail", "srt"), 0),
    Row("rules: start to exit, ms", measures.start_up, ("10,000 rules", "netjail")),
    Row("rules: one decision, µs", measures.decision, ("10,000 rules", "netjail")),
    Row("inspected: keep-alive requests a second", measures.keep_alive, INSPECTORS),
    *(
        Row(
            f"inspected: 1 GiB {title}, MB/s",
            partial(measures.bulk, "https", way, version=version),
            (*INSPECTORS, "direct"),
        )
        for title, way, version in (
            ("download", "download", "--http1.1"),
            ("upload", "upload", "--http1.1"),
            ("download by HTTP/2", "download", "--http2"),
        )
    ),
    Row("inspected: memory added by 1 GiB bodies, MiB", measures.memory_added, INSPECTORS[:1], 0),
    Row("model API: a request of 1 MB, ms", models.large_request, JUDGED),
    Row("model API: delay of a streamed event, ms", models.event_delay, JUDGED),
    Row("draft of 5,000 and 100,000 ignored files: start, ms", partial(drafts.start, 1), DRAFTED),
    Row("draft of ten times as many: start, ms", partial(drafts.start, 10), DRAFTED, 0.6),
    Row("in the first draft: `git status`, ms", drafts.git_status, DRAFTED),
    Row("in the first draft: a test run, ms", drafts.test_run, DRAFTED),
)


def compare(lab: Lab, rounds: int, only: str) -> Iterator[str]:
    runner = lab.runner()
    nginx = start_world(lab, runner)
    os.chown(nginx.files, runner.uid, runner.gid)
    with open(nginx.files / "big", "wb") as file:
        file.writelines([os.urandom(2**20)] * 1024)
    contenders = start_contenders(lab, runner)
    forms = (
        "host{}.example.org",
        '"*.zone{}.example.org"',
        "https://a{}.example.org:8443",
        "db{}.example.org:5432",
    )
    many = [forms[number % 4].format(number) for number in range(9_999)]
    contenders["10,000 rules"] = netjail(runner, "10,000 rules", *many, Nginx.name)
    contenders |= {name: Contender(name, runner) for name in ("Jail.run", "subprocess.run")}
    contenders |= {name: Contender(name, runner) for name in DRAFTED}
    contenders |= models.start(lab, runner, *JUDGED)
    publish_packages(lab, nginx)
    start_http3(lab, nginx)
    yield "| measure | contender | median | range | first contender ÷ this |\n|---|---|--:|--:|--:|"
    for row in ROWS:
        if re.search(only, row.title, re.IGNORECASE):
            with (
                slow_link(lab, NGINX.v4, RESOLVER) if row.is_far else nullcontext(),
                crowded_jails(runner) if row.contenders == CROWDED else nullcontext({}) as more,
            ):
                yield from _lines(row, _samples(row, contenders | more, rounds))


def _samples(row: Row, contenders: dict[str, Contender], rounds: int) -> dict[str, list[float]]:
    samples = {name: [] for name in row.contenders}
    for turn in range(max(1, int(rounds * row.rounds_factor))):
        first = turn % len(samples)  # so that nobody always follows the same neighbour
        for name in row.contenders[first:] + row.contenders[:first]:
            samples[name].append(row.measure(contenders[name]))
    return samples


def _lines(row: Row, samples: dict[str, list[float]]) -> Iterator[str]:
    ours = samples[row.contenders[0]]
    for number, (name, values) in enumerate(samples.items()):
        spread = f"{_figure(min(values))} to {_figure(max(values))}" if len(values) > 1 else ""
        # Round by round, because a shared machine's speed drifts more than the contenders differ.
        paired = median(map(truediv, ours, values)) if number else None
        title, ratio = ("", f"{paired:.2f}") if number else (row.title, "")
        yield f"| {title} | {name} | {_figure(median(values))} | {spread} | {ratio} |"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
