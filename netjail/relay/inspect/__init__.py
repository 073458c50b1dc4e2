"""TLS termination and secrets. The supervisor imports the inspector only when a policy needs it.

- The *authority* is the jail's own CA, which lives in the supervisor's memory alone.
- The *vault*, in `relay/vault.py`, holds each secret's real value and its *placeholder*.
- An exchange's *scrubber* puts a *mask*, which is as long as the value, in place of any echo of it.
"""
