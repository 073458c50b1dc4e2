"""The only way to the host's resolver. A name from the jail goes there only with a grant."""

from collections.abc import Mapping, Sequence

from netjail.net.errors import Outage
from netjail.net.resolver import Resolver
from netjail.policy.addresses import Address
from netjail.policy.proxy import Proxy
from netjail.relay.grant import Grant

# Behind a proxy the local resolver often knows no outside name, and may not even answer.
PROXIED_LOOKUP_SECONDS = 2.0


class Lookups:
    def __init__(self, hosts_file: Mapping[str, Sequence[Address]]) -> None:
        # Apart, so that names of the jail's choosing cannot hold up those that the policy lists.
        self._for_listed_names = Resolver(hosts_file, "try again later")
        self._for_other_names = Resolver(hosts_file, "give the name a rule of its own")

    async def addresses(self, grant: Grant, is_proxied: bool) -> Sequence[Address]:
        """Not yet vetted. Raises Outage if the resolver fails, and OverLimit if we cannot ask."""
        resolver, name = self._resolver_for(grant), str(grant.target.host)
        if not is_proxied:
            return await resolver.addresses(name)
        try:
            return await resolver.addresses(name, PROXIED_LOOKUP_SECONDS)
        except Outage:
            return []  # the proxy's to resolve, and to vet

    async def reply(self, grant: Grant, record_type: int) -> bytes:
        return await self._resolver_for(grant).reply(str(grant.target.host), record_type)

    async def proxy_addresses(self, proxy: Proxy) -> Sequence[Address]:
        """The caller named the proxy, so this needs no grant."""
        if isinstance(proxy.host, str):
            return await self._for_listed_names.addresses(proxy.host)
        return [proxy.host]

    def _resolver_for(self, grant: Grant) -> Resolver:
        return self._for_listed_names if grant.has_own_rule else self._for_other_names
