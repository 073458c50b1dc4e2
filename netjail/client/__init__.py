"""The caller's end of the control socket. `exec` and `Jail` run it, so it imports little.

The supervisor imports only what both ends must agree on: `protocol` and `rules`.
"""
