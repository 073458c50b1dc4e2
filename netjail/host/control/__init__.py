"""Steering a running jail from outside it: the supervisor's end of what `netjail.client` speaks."""

WHY_NAME = "\0netjail/why"  # in the jail's own network namespace
MAX_WHY_BYTES = 1024 * 1024
