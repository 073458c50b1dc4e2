"""The only way to the host's resolver. A name from the jail goes there only with a grant."""

from collections.abc import Container, Sequence

from netjail.net.errors import Outage
from netjail.net.host import Host, MaySearch
from netjail.net.resolver import LOOKUP_SECONDS, NameFiles, Resolver
from netjail.policy.addresses import Address, AddressClass
from netjail.policy.proxy import Proxy
from netjail.policy.target import Target
from netjail.relay.grant import Grant

# Behind a proxy the local resolver often knows no outside name, and may not even answer.
PROXIED_LOOKUP_SECONDS = 2.0
_CLASSES_OF_A_PROXY = (AddressClass.PRIVATE, AddressClass.THIS_HOST)


class Lookups:
    def __init__(self, own_addresses: Container[Address]) -> None:
        # Apart, so that names of the jail's choosing cannot hold up those that the policy lists.
        self._for_listed_names = Resolver("try again later")
        self._for_other_names = Resolver("give the name a rule of its own")
        self._files = NameFiles(on_change=self.forget)
        self._own_addresses = own_addresses
        self._proxies_at_launch: dict[str, Sequence[Address]] = {}

    def forget(self) -> None:
        """Call when the rules have changed, since they say how a name may be completed."""
        self._for_listed_names.forget()
        self._for_other_names.forget()

    async def host(self, grant: Grant, is_proxied: bool) -> Host:
        """Not yet vetted. Raises Outage if the resolver fails, and OverLimit if we cannot ask."""
        name = str(grant.target.host)
        if not is_proxied:
            return await self._host(name, grant.may_search)
        try:
            return await self._host(name, grant.may_search, PROXIED_LOOKUP_SECONDS)
        except Outage:
            return Host()  # the proxy's to resolve, and to vet

    async def name_at(self, grant: Grant) -> str:
        return await self._resolver_for(grant.may_search).name_at(grant.addresses[0])

    async def reply(self, grant: Grant, record_type: int) -> bytes:
        resolver = self._resolver_for(grant.may_search)
        return await resolver.reply(str(grant.target.host), grant.may_search, record_type)

    async def proxy_addresses(self, proxy: Proxy) -> Sequence[Address]:
        """The caller named the proxy, so this needs no grant. Call it first before the command.

        No rule vets these addresses, and later on the jail may have written the host's files.
        """
        if not isinstance(name := proxy.host, str):
            return [name]
        is_launch = name not in self._proxies_at_launch
        at_launch = self._proxies_at_launch.setdefault(name, ())
        found = (await self._host(name, lambda _: True)).addresses
        if is_launch:
            self._proxies_at_launch[name] = found
            return found
        allowed = [address for address in found if self._may_move(at_launch, address)]
        if found and not allowed:
            raise Outage(
                f"its name now leads inward, to {found[0]}; if it should, start a new jail"
            )
        return allowed

    async def search_list(self) -> Sequence[str]:
        return await self._files.search_list()

    async def _host(
        self, name: str, may_search: MaySearch, seconds: float = LOOKUP_SECONDS
    ) -> Host:
        # The C library would not find a name with a final dot there.
        if listed := (await self._files.hosts()).get(name):
            return listed
        return await self._resolver_for(may_search).host(name, may_search, seconds)

    def _resolver_for(self, may_search: MaySearch) -> Resolver:
        """Only a name that a rule spells out may be searched for at all."""
        return self._for_listed_names if may_search(list) else self._for_other_names

    def _may_move(self, before: Sequence[Address], address: Address) -> bool:
        """To a public address, or within its class. One that was not found counts as private."""
        if address in before or (now := self._class_of(address)) is AddressClass.PUBLIC:
            return True
        classes = set(map(self._class_of, before)) or {AddressClass.PRIVATE}
        return now in classes and now in _CLASSES_OF_A_PROXY

    def _class_of(self, address: Address) -> AddressClass:
        is_own_address = address in self._own_addresses
        return Target("tcp", None, address, is_own_address=is_own_address).address_class
