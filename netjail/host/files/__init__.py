"""What the command can do to the host's files. Start with `view.py`.

- An *entry* is one path that the policy lists. It is *protected* if it is read-only or hidden.
- The *layout* says what access the jail has at any path. The most specific entry wins.
- A *layer* is one mount. A *pin* is a layer that changes no access: a mount point cannot be
  renamed, so pins keep the way to a protected path from being led elsewhere.
- An *alias* is another path at which a mount shows the same file.
- *Guarded files* are the policy and the log, which are read-only whatever the policy lists.
"""
