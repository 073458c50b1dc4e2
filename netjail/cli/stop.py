"""netjail stop"""

import click

from netjail.audit.saying import say
from netjail.client.jails import find_jail
from netjail.client.protocol import Stop
from netjail.errors import EXIT_BLOCKED, NetjailError


@click.command()
@click.argument("jail")
@click.option("--fail-on-block", is_flag=True, help="Exit with 123 if anything was blocked.")
def stop(jail: str, fail_on_block: bool) -> int:
    """End JAIL and all that runs in it, and print its summary."""
    running = find_jail(jail)
    outcome = running.ask(Stop(), seconds=None)  # it takes as long as its --grace
    running.wait_for_exit()
    for message in outcome["said"]:
        say(message)
    if outcome["failure"]:
        raise NetjailError(outcome["failure"])
    return (
        EXIT_BLOCKED if outcome["blocked"] and (fail_on_block or outcome["fails_on_block"]) else 0
    )
