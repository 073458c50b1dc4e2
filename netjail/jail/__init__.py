"""Only what runs inside the jail's namespaces, with a folder for each process.

    supervisor ── keeper ── init (PID 1) ── commands

- The *keeper* makes the namespaces, and has every capability in them. It is outside the PID
  namespace, so it can hold the ruleset out of the command's sight.
- *Init* makes the mounts and confines itself. It then forks every command, so all are confined
  alike. As PID 1 it takes no signal from them, and it cannot be traced.
- A *command's* process takes on what its caller hands it, and then becomes the user's program.

When the supervisor dies the keeper exits, which kills init, which ends every process in the jail.
"""
