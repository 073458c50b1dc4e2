"""The keeper's process: in the jail's user and network namespaces, with every capability there."""
