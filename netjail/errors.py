"""netjail's own failures. Each message names the cause and the fix."""

EXIT_BLOCKED = 123
EXIT_TIMED_OUT = 124
EXIT_NETJAIL_FAILED = 125
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127


class NetjailError(Exception):
    """Something that netjail, not the jailed command, could not do."""


class PolicyError(NetjailError):
    """The policy is invalid or cannot be read. The command was not run."""


class SetupError(NetjailError):
    """The jail could not be built, or its log could not be kept."""
