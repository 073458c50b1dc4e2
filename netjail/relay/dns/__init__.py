"""The jail's name server, and what it answers."""
