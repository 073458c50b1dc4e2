"""What the command can do to the host's files. Start with `view.py`.

- An *entry* is one path that is writable, or *protected*: read-only or hidden. The policy lists
  most of them. The log, the policy itself and the targets of links add more.
- The *layout* says what access the jail has at any path. The most specific entry wins.
- A *layer* is one mount, and a *guard* is a protected path that the keeper watches.
- An *alias* is another path at which a mount shows the same file.
"""
