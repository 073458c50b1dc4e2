"""TLS termination and secrets. The supervisor imports this only when a policy asks for them.

- The *authority* is the jail's own CA, which lives in the supervisor's memory alone.
- The *vault* holds each secret's real value, and the *placeholder* that the jail has in its place.
- An *exchange* is one admitted request and its answer. Its *scrubber* puts placeholders back.
- In HTTP/2, a *side* is the connection to one peer, and a *lane* is one direction of one stream.
"""
