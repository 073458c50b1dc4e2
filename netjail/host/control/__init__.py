"""Steering a running jail from outside it.

Each supervisor listens on two abstract Unix sockets, one for commands to run and one for all else.
Such a name exists only in the host's network namespace, so no jail can reach it on any kernel, and
it vanishes with its process.
"""

NAME_PREFIX = "netjail/control/"
EXEC_PREFIX = "netjail/exec/"
NAMED_PREFIX = "netjail/named/"  # these two are never talked to; see `names`
STARTING_PREFIX = "netjail/starting/"
WHY_NAME = "\0netjail/why"  # in the jail's own network namespace
MAX_MESSAGE_BYTES = 1024 * 1024
