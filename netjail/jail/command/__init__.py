"""The command's process, from its fork until it executes the user's program."""
