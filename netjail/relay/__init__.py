"""The only way out of the jail. All that it reads from the jail is hostile and bounded."""
