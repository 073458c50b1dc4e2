"""What is allowed. All of it is pure: any process may run it, and it does no I/O.

- A *rule* is one entry of `allow`, `deny` or `ignore`. The *rulebook* holds all of them.
- A *flow* is one connection from the jail, with the facts that are known about it so far.
- A *route* says how the relay is to find out where a flow is going.
- A *target* is one question for the rulebook: may this protocol go to this name or address?
- A *decision* is the answer: a verdict, a reason and the rule behind it.
- A *ceiling* is a second policy. Whatever passes must pass its rulebook too.
- In ask mode a flow may wait for a *question*, and then carries the user's *answer*.
- An *opaque* port is one on which any protocol may be spoken, so no name can be demanded.
"""
