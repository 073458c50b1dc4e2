"""Sockets, lookups and moving bytes, for the supervisor. Nothing here knows the policy.

- A *stream* is one end of a connection. The *poller* wakes all of them, and holds what they share.
- A *turn* is a short step of work. Taking turns keeps one connection from stalling the others.
- A *pool* is a total of memory that a jail may make the supervisor hold. Each holder has a *share*.
"""
