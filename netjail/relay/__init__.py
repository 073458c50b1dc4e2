"""The only way out of the jail. The supervisor runs it, and trusts nothing that it reads.

    connection ──► Flow ──► route ──► Admission.admit ──► Grant ──► Carrier.carry

- *Admission* puts a flow, a lookup or a request to the policy, and records the answer.
- A *grant* is admission's permission for one connection or lookup that the jail asked for.
- A *refusal* is the exception `Refused`. `DecisionLog` logs it, and the program is then told.
- The *ledger* has an *account* for each open flow, which it judges again when the rules change.
- *Upstream* is the far side of a connection: the server, or the proxy in front of it.
- A *stand-in* is an address that the jail is given in place of a name's real one.
- Taking a *turn* lets other connections go first. `buffer.keep` counts memory. See `net`.
- A *greeting* is a client's first bytes on an opaque port, which may name a host.
"""
