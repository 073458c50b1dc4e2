"""GitHub's REST and GraphQL APIs: all can be read, and only issues and pull requests written.

The names are from GitHub's published schema and its description of the REST API.
"""

import re
from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar, NamedTuple

from netjail.services.git import REPOS
from netjail.services.github_ids import EITHER, Ids, Shape, shape_of, shapes_of_query
from netjail.services.github_reads import check_read
from netjail.services.graphql_request import Field, Operation
from netjail.services.keys import Names
from netjail.services.messages import Request, Response
from netjail.services.reading import MIB, Unreadable
from netjail.services.service import Action, Closed, Need, Rules, Service, json_answer
from netjail.text import inert
from netjail.wire.http import Answer

MAX_BODY_BYTES = 4 * MIB
MAX_RESPONSE_BYTES = 32 * MIB
MAX_SHAPE_SIZE = 500
ISSUES, PULLS = "issues", "pull_requests"
_WRITES_OF = {"Issue": [ISSUES], "PullRequest": [PULLS], EITHER: [ISSUES, PULLS]}
_GRAPHQL = ("/graphql", "/api/graphql")  # the second, and /api/v3, are Enterprise Server's
_IN_A_REPO = re.compile(r"(?:/api/v3)?/repos/([A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+)/(.+)")
_ONLY_THESE = "only reading, and writing issues, pull requests and their comments, are open"


class Endpoint(NamedTuple):
    method: str
    path: str  # a pattern, for what follows the repository
    action: str
    write: str
    members: str


class Mutation(NamedTuple):
    target: str  # the member that holds the id of what it writes to
    write: str | None  # None if that depends on what the id names
    members: str = ""


# No member here writes outside the repository, as a project or a parent issue would, or leads to
# a commit, as a new base or a coding agent among the assignees could.
_ISSUE = "title body labels milestone type"
_LINES = "body commit_id path position side line start_line start_side in_reply_to subject_type"
_PULL = "title body maintainer_can_modify"
ENDPOINTS = (
    Endpoint("POST", "issues", "create issue", ISSUES, _ISSUE),
    Endpoint("PATCH", r"issues/\d+", "update issue", ISSUES, f"{_ISSUE} state state_reason"),
    Endpoint("POST", r"issues/\d+/comments", "comment", ISSUES, "body"),
    Endpoint("PATCH", r"issues/comments/\d+", "update comment", ISSUES, "body"),
    Endpoint("POST", r"issues/\d+/labels", "label", ISSUES, "labels"),
    Endpoint("POST", "pulls", "create pull request", PULLS, f"{_PULL} head head_repo base draft"),
    Endpoint("PATCH", r"pulls/\d+", "update pull request", PULLS, f"{_PULL} state"),
    Endpoint("POST", r"pulls/\d+/comments", "comment", PULLS, _LINES),
    Endpoint("POST", r"pulls/\d+/comments/\d+/replies", "comment", PULLS, "body"),
    Endpoint("PATCH", r"pulls/comments/\d+", "update comment", PULLS, "body"),
    Endpoint("POST", r"pulls/\d+/reviews", "review", PULLS, "commit_id body event comments"),
    Endpoint(
        "POST",
        r"pulls/\d+/requested_reviewers",
        "request review",
        PULLS,
        "reviewers team_reviewers",
    ),
)
_TEXT = "title body labelIds milestoneId"
MUTATIONS = {
    "createIssue": Mutation("repositoryId", ISSUES, f"{_TEXT} issueTemplate issueTypeId"),
    "updateIssue": Mutation("id", ISSUES, f"{_TEXT} state issueTypeId"),
    "closeIssue": Mutation("issueId", ISSUES, "stateReason"),
    "reopenIssue": Mutation("issueId", ISSUES),
    "createPullRequest": Mutation(
        "repositoryId",
        PULLS,
        "title body baseRefName headRefName headRepositoryId maintainerCanModify draft",
    ),
    "updatePullRequest": Mutation("pullRequestId", PULLS, f"{_TEXT} state maintainerCanModify"),
    "closePullRequest": Mutation("pullRequestId", PULLS),
    "reopenPullRequest": Mutation("pullRequestId", PULLS),
    "markPullRequestReadyForReview": Mutation("pullRequestId", PULLS),
    "convertPullRequestToDraft": Mutation("pullRequestId", PULLS),
    "requestReviews": Mutation("pullRequestId", PULLS, "userIds teamIds union"),
    "addPullRequestReview": Mutation(
        "pullRequestId", PULLS, "commitOID body event comments threads"
    ),
    "addPullRequestReviewThreadReply": Mutation("pullRequestReviewThreadId", PULLS, "body"),
    "resolveReviewThread": Mutation("threadId", PULLS),
    "addComment": Mutation("subjectId", None, "body"),
    "updateIssueComment": Mutation("id", None, "body"),
    "addLabelsToLabelable": Mutation("labelableId", None, "labelIds"),
    "removeLabelsFromLabelable": Mutation("labelableId", None, "labelIds"),
}


class GitHub(Service):
    keys: ClassVar = {
        "repos": REPOS,
        "write": Names("What may be written in repos.", example=PULLS, choices=(PULLS, ISSUES)),
    }

    def __init__(self) -> None:
        self._ids = Ids()

    async def judge(self, request: Request, rules: Rules) -> Action:
        if request.method in ("GET", "HEAD"):
            check_read(request)
            return Action("read")
        if request.query:  # the server adds its parameters to those of the body
            raise Closed(request.method, "only a GET may have a query; put it all in the body")
        if request.method == "POST" and request.path in _GRAPHQL:
            return await self._graphql(request)
        return await _rest(request)

    def error(self, request: Request, message: str) -> Answer:
        if request.method == "POST" and request.path in _GRAPHQL:
            return json_answer(403, {"message": message, "errors": [{"message": message}]})
        return json_answer(403, {"message": message, "status": "403"})

    async def _graphql(self, request: Request) -> Action:
        operation = Operation(await request.json(MAX_BODY_BYTES), request.pace)
        await request.pace(operation.held)
        if operation.kind == "query":
            action, shapes = Action("query"), await shapes_of_query(operation)
        elif operation.kind == "mutation":
            action, shapes = await self._mutation(request.host, operation)
        else:
            raise Closed(operation.kind, _ONLY_THESE)
        # The shapes wait for the response, and are not counted as memory meanwhile.
        if not 0 < sum(shape.size for shape in shapes.values()) <= MAX_SHAPE_SIZE:
            return action
        return action._replace(on_body=partial(self._note_ids, request.host, shapes))

    async def _mutation(self, host: str, operation: Operation) -> tuple[Action, dict[str, Shape]]:
        fields = [x for x in await operation.fields(operation.selections) if x.name != "__typename"]
        if len({x.key for x in fields}) < len(fields):
            raise Unreadable("two mutations have one name in the response; give each an alias")
        texts, needs, shapes = [], [], {}
        for field in fields:
            repo, wanted = self._needs_of(host, field)
            texts.append(f"{field.name} {repo}")
            needs += wanted
            if shape := await shape_of(operation, field.selections, repo, field.name):
                shapes[field.key] = shape
        return Action(", ".join(texts) or "query", needs), shapes

    def _needs_of(self, host: str, field: Field) -> tuple[str, list[Need]]:
        if not (mutation := MUTATIONS.get(field.name)):
            raise Closed(field.name, _ONLY_THESE)
        given = field.arguments.get("input")
        if len(field.arguments) != 1 or not isinstance(given, dict):
            raise Unreadable(f"{field.name} takes one object, input; give only that")
        members = [mutation.target, "clientMutationId", *mutation.members.split()]
        _check_members(field.name, given, members)
        place = self._ids.place_of(host, given.get(mutation.target))
        writes = [mutation.write] if mutation.write else place and _WRITES_OF.get(place.subject)
        if not (place and writes):
            raise Closed(
                field.name,
                f"the server has not said which repository its {mutation.target} is in; first ask "
                "for that id under repository(owner:, name:), in this jail",
            )
        return place.repo, [{"repos": place.repo, "write": write} for write in writes]

    async def _note_ids(self, host: str, shapes: dict[str, Shape], response: Response) -> None:
        document = await response.json(MAX_RESPONSE_BYTES, brief=True)
        if isinstance(document, dict) and isinstance(data := document.get("data"), dict):
            for key, shape in shapes.items():
                await self._ids.note(host, shape, data.get(key), response.pace)


async def _rest(request: Request) -> Action:
    found = _IN_A_REPO.fullmatch(request.path)
    for endpoint in ENDPOINTS:
        if found and request.method == endpoint.method and re.fullmatch(endpoint.path, found[2]):
            text = f"{endpoint.action} {found[1]}"
            if not isinstance(body := await request.json(MAX_BODY_BYTES), dict):
                raise Unreadable("the body is no JSON object; send one")
            _check_members(text, body, endpoint.members.split())
            return Action(text, [{"repos": found[1], "write": endpoint.write}])
    raise Closed(request.method, _ONLY_THESE)


def _check_members(action: str, given: dict[str, Any], members: Collection[str]) -> None:
    """Clients send null or an empty list for what they do not use. In an update, that clears it."""
    unused: tuple[object, ...] = () if action.startswith("update") else (None, [])
    if len(given) > 100:
        raise Unreadable("the input has too many members; send only those that the API has")
    for name, value in given.items():
        if name not in members and value not in unused:
            raise Closed(action, f"{inert(name[:40])} is closed; give only {', '.join(members)}")
    if given.get("event") not in (None, "COMMENT", "REQUEST_CHANGES"):
        raise Closed(action, "an approval can set off a merge; review with a comment")
