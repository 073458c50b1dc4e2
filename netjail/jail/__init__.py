"""Only what runs inside the jail's namespaces, with a folder for each process.

    supervisor ── keeper ── init (PID 1) ── command

- The *keeper* makes the namespaces, and has every capability in them. It is outside the PID
  namespace, so it can hold the ruleset out of the command's sight.
- *Init* makes the mounts, gives up its capabilities, and then only waits and reports.
- The *command's* process locks itself down, and then becomes the user's program.

When the supervisor dies the keeper exits, which kills init, which ends every process in the jail.
"""
