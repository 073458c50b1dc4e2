"""What happened: events, the log, and what the user is told."""
