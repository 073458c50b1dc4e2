"""A GraphQL request, as the operation that a server would run. graphql-core parses it."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphql import GraphQLError, language, parse

from netjail.services.reading import Pace, Unreadable
from netjail.text import inert

# The parser cannot pause, so these bound how long it holds up other connections.
MAX_QUERY_LENGTH = 65_536
MAX_TOKENS = 5000
MAX_STEPS = 20_000  # fragments can make a short text stand for a vast one
_TOKEN_BYTES = 400  # about what its nodes take
# Lexers differ over what ends a comment or a string, and so over what the server would run.
_AMBIGUOUS = re.compile(r'[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)|["\\]"""|\\\\"')
_Value = TypeVar("_Value")

Selections = Sequence[language.SelectionSetNode]


class Field(NamedTuple):
    key: str  # in the response: its alias, or else its name
    name: str
    arguments: dict[str, Any]
    selections: Selections


class Operation:
    """Directives and type conditions are not read: each field counts as if it ran."""

    def __init__(self, body: object, pace: Pace) -> None:
        """Raises Unreadable."""
        query, variables, name = _parts_of(body)
        definitions = _parsed(query).definitions
        operations = [x for x in definitions if isinstance(x, language.OperationDefinitionNode)]
        fragments = [x for x in definitions if isinstance(x, language.FragmentDefinitionNode)]
        if len(operations) + len(fragments) < len(definitions):
            raise Unreadable("the query defines a schema; send only operations and fragments")
        operation = _chosen(operations, name)
        self.held = min(len(query), MAX_TOKENS) * _TOKEN_BYTES
        self.kind: str = operation.operation.value
        self.selections: Selections = [operation.selection_set]
        self._fragments = _once((x.name.value, x.selection_set) for x in fragments)
        self._pace, self._steps = pace, 0
        self._variables: dict[str, Any] = {}
        declared = _once((x.variable.name.value, x) for x in operation.variable_definitions or ())
        defaults = {word: self._value(x.default_value) for word, x in declared.items()}
        self._variables = {word: variables.get(word, x) for word, x in defaults.items()}

    async def fields(self, selections: Selections) -> list[Field]:
        """With fragments spread. One key may come several times."""
        found: list[Field] = []
        waiting, spread = list(selections), set()
        while waiting:
            await self._pace()
            for node in waiting.pop().selections:
                self._count_step()
                if isinstance(node, language.FieldNode):
                    found.append(self._field(node))
                elif isinstance(node, language.InlineFragmentNode):
                    waiting.append(node.selection_set)
                elif isinstance(node, language.FragmentSpreadNode):
                    if (name := node.name.value) not in self._fragments:
                        raise Unreadable(f"the fragment {inert(name[:40])} is missing; define it")
                    if name not in spread:
                        spread.add(name)
                        waiting.append(self._fragments[name])
        return found

    def _field(self, node: language.FieldNode) -> Field:
        arguments = _once((x.name.value, self._value(x.value)) for x in node.arguments or ())
        selections = [node.selection_set] if node.selection_set else []
        return Field((node.alias or node.name).value, node.name.value, arguments, selections)

    def _value(self, node: language.ValueNode | None) -> Any:
        """A number stays a node, so that nothing takes it for an id."""
        self._count_step()
        match node:
            case language.VariableNode():
                if (name := node.name.value) not in self._variables:
                    raise Unreadable(f"the variable {inert(name[:40])} is not declared; declare it")
                return self._variables[name]
            case language.ObjectValueNode():
                return _once((x.name.value, self._value(x.value)) for x in node.fields or ())
            case language.ListValueNode():
                return [self._value(x) for x in node.values or ()]
            case language.StringValueNode() | language.EnumValueNode():
                return node.value
            case language.NullValueNode():
                return None
        return node

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise Unreadable("the query's fragments spread to too many fields; ask for fewer")


def _parts_of(body: object) -> tuple[str, dict[str, Any], object]:
    if isinstance(body, dict) and body.keys() <= {"query", "variables", "operationName"}:
        query, variables = body.get("query"), body.get("variables")
        if isinstance(query, str) and isinstance(variables, dict | None):
            return query, variables or {}, body.get("operationName")
    raise Unreadable(
        "the body is no GraphQL request; send one object with only query, operationName, "
        "and an object as variables"
    )


def _parsed(query: str) -> language.DocumentNode:
    if len(query) > MAX_QUERY_LENGTH:
        raise Unreadable(f"a query may have {MAX_QUERY_LENGTH:,} characters; put text in variables")
    if _AMBIGUOUS.search(query):
        raise Unreadable(
            "the query has a control character, or a string whose end could be misread; "
            "put such text in variables"
        )
    try:
        return parse(query, no_location=True, max_tokens=MAX_TOKENS)
    except (GraphQLError, RecursionError):  # its message would quote the jail
        raise Unreadable(
            f"the query is not valid GraphQL, is nested too deeply or has over {MAX_TOKENS:,} "
            "tokens; correct it or split it"
        ) from None


def _chosen(
    operations: list[language.OperationDefinitionNode], name: object
) -> language.OperationDefinitionNode:
    # So no verdict rests on the server choosing as this does.
    if len(operations) > 1 and {x.operation for x in operations} != {language.OperationType.QUERY}:
        raise Unreadable("only queries may share a document; send a mutation by itself")
    named = [x for x in operations if not name or (x.name and x.name.value == name)]
    if len(named) != 1:
        raise Unreadable("it is not clear which operation is to run; name one in operationName")
    return named[0]


def _once(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for name, value in pairs:
        if name in found:
            raise Unreadable(f"the query gives {inert(name[:40])} twice; give it once")
        found[name] = value
    return found
