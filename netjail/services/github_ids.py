"""Which repository a GraphQL id belongs to, by what GitHub has answered.

The jail chooses the keys of a response: `id: body` puts a stranger's text under "id". So a response
is read along its query, and only through fields that cannot leave the repository.
"""

import re
from typing import Any, NamedTuple

from netjail.services.graphql_request import Field, Operation, Selections
from netjail.services.reading import Pace
from netjail.services.service import Remembered

MAX_IDS = 20_000
_ID = re.compile(r"[A-Za-z0-9_=+/-]{1,200}")
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
EITHER = "IssueOrPullRequest"
# For each type, those fields and their types. A list of X is written as a connection, "X*".
_INSIDE = {
    "Repository": {
        "issue": "Issue",
        "issues": "Issue*",
        "pullRequest": "PullRequest",
        "pullRequests": "PullRequest*",
        "issueOrPullRequest": EITHER,
    },
    "Issue": {"comments": "Comment*"},
    "PullRequest": {"comments": "Comment*", "reviewThreads": "Thread*"},
    EITHER: {"comments": "Comment*", "reviewThreads": "Thread*"},
    "createIssue": {"issue": "Issue"},
    "createPullRequest": {"pullRequest": "PullRequest"},
}
_SUBJECTS = ("Repository", "Issue", "PullRequest", EITHER)


class Place(NamedTuple):
    repo: str
    subject: str  # what the id names, or for a comment or a thread what that is part of


class Shape(NamedTuple):
    """Where in an object of the response the ids will be."""

    repo: str
    type: str
    ids: list[str]
    typenames: list[str]
    inside: "dict[str, Shape]"

    @property
    def size(self) -> int:
        return 1 + len(self.ids) + len(self.typenames) + sum(x.size for x in self.inside.values())


async def shapes_of_query(operation: Operation) -> dict[str, Shape]:
    """By the keys of the response's `data`."""
    shapes = {}
    for key, fields in _by_key(await operation.fields(operation.selections)).items():
        repos = {_repo_in(x.arguments) for x in fields}
        if fields[0].name == "repository" and len(repos) == 1 and (repo := repos.pop()):
            selections = [each for x in fields for each in x.selections]
            if shape := await shape_of(operation, selections, repo, "Repository"):
                shapes[key] = shape
    return shapes


async def shape_of(
    operation: Operation, selections: Selections, repo: str, type_: str
) -> Shape | None:
    """None if it asks for no id."""
    shape = Shape(repo, type_, [], [], {})
    for key, fields in _by_key(await operation.fields(selections)).items():
        name = fields[0].name
        if name == "id":
            shape.ids.append(key)
        elif name == "__typename":
            shape.typenames.append(key)
        elif inner := _type_of(name, type_):
            selected = [each for x in fields for each in x.selections]
            if found := await shape_of(operation, selected, repo, inner):
                shape.inside[key] = found
    return shape if shape.ids or shape.inside else None


class Ids:
    """Each host has ids of its own."""

    def __init__(self) -> None:
        self._places: Remembered[tuple[str, str], Place] = Remembered(MAX_IDS)

    def place_of(self, host: str, node_id: object) -> Place | None:
        return self._places.get((host, node_id)) if isinstance(node_id, str) else None

    async def note(
        self, host: str, shape: Shape, value: Any, pace: Pace, subject: str = ""
    ) -> None:
        for each in value if isinstance(value, list) else [value]:
            await pace()
            if not isinstance(each, dict):
                continue
            here = shape.type if shape.type in _SUBJECTS else subject
            if shape.type == EITHER:
                said = (each.get(key) for key in shape.typenames)
                here = next((str(x) for x in said if x in ("Issue", "PullRequest")), EITHER)
            for key in shape.ids:
                if isinstance(node_id := each.get(key), str) and _ID.fullmatch(node_id):
                    self._places.put((host, node_id), Place(shape.repo, here))
            for key, inner in shape.inside.items():
                if key in each:
                    await self.note(host, inner, each[key], pace, here)


def _type_of(field: str, parent: str) -> str | None:
    if parent.endswith("*"):
        return {"nodes": parent[:-1], "edges": f"{parent[:-1]}Edge"}.get(field)
    if parent.endswith("Edge"):
        return parent.removesuffix("Edge") if field == "node" else None
    return _INSIDE.get(parent, {}).get(field)


def _by_key(fields: list[Field]) -> dict[str, list[Field]]:
    """Without any key that two different fields share, since either could have filled it."""
    groups: dict[str, list[Field]] = {}
    for field in fields:
        groups.setdefault(field.key, []).append(field)
    return {key: group for key, group in groups.items() if len({x.name for x in group}) == 1}


def _repo_in(arguments: dict[str, Any]) -> str | None:
    parts = arguments.get("owner"), arguments.get("name")
    is_plain = all(isinstance(x, str) and _NAME.fullmatch(x) for x in parts)
    return f"{parts[0]}/{parts[1]}" if is_plain else None
