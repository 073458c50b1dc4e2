"""The jail: three processes that the supervisor starts and never has to trust the command with.

    supervisor ── keeper ── init (PID 1) ── command

The keeper is in the jail's user and network namespaces but not its PID namespace, so it can hold
the ruleset out of the command's sight. When the supervisor dies the keeper exits, which kills
init, which ends every process in the jail.
"""
