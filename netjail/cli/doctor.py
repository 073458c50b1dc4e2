"""netjail doctor"""

import os
import socket
import sys
import tempfile
import textwrap
from pathlib import Path

import click

from netjail.cli.early_start import EarlyStart
from netjail.config.model import Policy, plan_of
from netjail.errors import EXIT_NETJAIL_FAILED
from netjail.host.diagnosis import Diagnosis
from netjail.host.jail_handle import JailHandle
from netjail.host.options import Options
from netjail.host.supervisor import supervise
from netjail.linux.steps import Step, step
from netjail.policy.addresses import RELAY_PORT

# In the order of the probe's bits, each with the set-up steps that build it.
_LAYERS: dict[str, tuple[str, ...]] = {
    "namespaces": (),
    "nftables": (Step.BINDINGS, Step.RULESET, Step.NFLOG),
    "DNS and relay": (Step.SUPERVISOR,),
    "seccomp": (Step.LIBSECCOMP, Step.SECCOMP),
    "Unix sockets": (Step.COVERS, Step.LANDLOCK),
}
_COLOURS = {"working": "green", "weaker": "yellow", "missing": "red", "unknown": None}
_UNTESTED = dict.fromkeys(_LAYERS, ("unknown", "not tested"))
_NO_EFFECT = "it was set up but had no effect; do not rely on netjail here"
_WITHOUT_LANDLOCK = """\
closed by mounts only: one that the host makes later, outside /run, stays reachable.
Linux 7.1 or newer, with landlock among its security modules, closes those too."""

Findings = dict[str, tuple[str, str]]


@click.command()
@click.pass_obj
def doctor(early_start: EarlyStart) -> int:
    """Start a real jail and report on each layer.

    Exits with 0 only if a jail can run here. Nothing is sent to any network.
    """
    with open(os.dup(1), "w") as output:  # the jail takes the original
        with step("make a test socket in $TMPDIR"):
            findings = _examine(early_start.jail)
        for layer, (state, note) in findings.items():
            first, _, rest = note.partition("\n")
            label = click.style(state, fg=_COLOURS[state]) + " " * (8 - len(state))
            text = f"{layer:14} {label} {first}".rstrip() + "\n" + textwrap.indent(rest, " " * 4)
            click.echo(text.rstrip(), output, color=False if os.environ.get("NO_COLOR") else None)
    return EXIT_NETJAIL_FAILED if any(state == "missing" for state, _ in findings.values()) else 0


def _examine(jail: JailHandle) -> Findings:
    probe = str(Path(__file__).with_name("doctor_probe.py"))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        command = [sys.executable, "-I", "-S", probe, f"{folder}/socket", str(RELAY_PORT)]
        try:
            outcome = supervise(jail, plan_of(Policy()), Options(command, quiet=True))
        except Diagnosis as failure:
            layer = next((x for x, steps in _LAYERS.items() if failure.step in steps), "namespaces")
            return _UNTESTED | {layer: ("missing", str(failure))}
    if outcome.status not in range(0, 1 << len(_LAYERS), 2):  # bit 0 is also a crash's status
        note = f"the test program found no jail round it, or failed (status {outcome.status})"
        return _UNTESTED | {"namespaces": ("missing", note)}
    findings = {
        layer: ("missing", _NO_EFFECT) if outcome.status >> bit & 1 else ("working", "")
        for bit, layer in enumerate(_LAYERS)
    }
    if not jail.has_landlock and findings["Unix sockets"][0] == "working":
        findings["Unix sockets"] = "weaker", _WITHOUT_LANDLOCK
    return findings
