"""Thin wrappers round the kernel, for the supervisor and the jail's processes alike.

- A *step* is one named part of the set-up. Its failure stops the run, and says which step it was.
- A *channel* carries typed messages, and descriptors, between two of netjail's processes.
- A *cover* is a mount that hides a path, or makes it read-only.
"""
