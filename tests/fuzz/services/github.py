"""A GraphQL query, and the response that ids are read from."""

from contextlib import suppress

from graphql import OperationType, parse

from netjail.services.reading import Unreadable
from netjail.services.service import Closed
from tests.fuzz.registry import target
from tests.unit.services.test_github import COMMENT, SITE, graphql, rig_with_ids

_RIG, _LEARNER = rig_with_ids(), rig_with_ids()
_LOOKUP = f"{{ r: {SITE} {{ id ...A }} }} fragment A on R {{ issues {{ nodes {{ id }} }} }}"


@target(
    _LOOKUP.encode(),
    f"mutation {{ a: {COMMENT % 'I'} }}".encode(),
    b'mutation($a: ID = "P", $v: ID) { closeIssue(input: {issueId: $v, b: [], c: null}) { x } }',
)
def graphql_query(data):
    """A mutation passes only if it does nothing, or writes to the listed repository."""
    query = data.decode(errors="replace")
    with suppress(Closed, Unreadable):
        if (judged := graphql(_RIG, query, v="evil-I")).passes:
            kinds = {getattr(x, "operation", None) for x in parse(query).definitions}
            assert OperationType.SUBSCRIPTION not in kinds
            assert OperationType.MUTATION in kinds or not judged.action.needs
            assert all(need["repos"] == "acme/site" for need in judged.action.needs)


@target(b'{"data":{"r":{"id":"R","issues":{"nodes":[{"id":"I"},null]}}}}')
def graphql_response(data):
    with suppress(Unreadable):
        assert graphql(_LEARNER, _LOOKUP).body(data) == data
