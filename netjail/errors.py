"""netjail's own failures. Each message names the cause and the fix."""

EXIT_NETJAIL_FAILED = 125


class NetjailError(Exception):
    """Something that netjail, not the jailed command, could not do."""


class PolicyError(NetjailError):
    """The policy is invalid or cannot be read. The command was not run."""


class SetupError(NetjailError):
    """The jail could not be built, or its log could not be kept."""
