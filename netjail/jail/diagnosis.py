"""From a failed set-up step to its cause and the narrowest fix."""

from netjail.errors import SetupError
from netjail.jail.channel import StepFailed
from netjail.jail.nft import FIND_BINDINGS


def diagnose(failure: StepFailed) -> SetupError:
    if failure.step == FIND_BINDINGS:
        fix = "Install the python3-nftables package: sudo apt install python3-nftables"
    else:
        fix = "netjail needs unprivileged user namespaces, veth and nftables."
    return SetupError(f"{failure}\n{fix}")
