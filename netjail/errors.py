"""netjail's own failures. Each message names the cause and the fix."""

EXIT_BLOCKED = 123
EXIT_TIMED_OUT = 124
EXIT_NETJAIL_FAILED = 125
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127


class NetjailError(Exception):
    """Something that netjail, not the jailed command, could not do."""

    def __reduce__(self) -> tuple[object, ...]:
        # By default pickle passes the finished message to `__init__`, which may expect its parts.
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[NetjailError], args: tuple[object, ...]) -> NetjailError:
    return kind.__new__(kind, *args)


class PolicyError(NetjailError):
    """The policy is invalid or cannot be read. The command was not run."""


class SetupError(NetjailError):
    """The jail could not be built, or its log could not be kept."""
