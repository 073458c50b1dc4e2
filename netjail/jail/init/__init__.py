"""Init's process: PID 1 of the jail. It has no capabilities by the time the command starts."""
