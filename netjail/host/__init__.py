"""The supervisor: the process that the caller started. It stays outside the jail, as the caller.

It has the host's network, and no capability that the caller lacks. Start with `supervisor.py`.

- The *handle* is its end of the channels to the jail's processes.
- The *ruleset* is the jail's nftables table. It steers packets to the relay and rejects the rest.
- `files/` decides what the command can do to the host's files.
"""
