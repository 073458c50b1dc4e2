import pytest

from netjail.services import github, github_ids, offline
from netjail.services.reading import TooLarge, Unreadable
from netjail.services.service import Closed
from tests.unit.services.rig import Rig

SITE = 'repository(owner: "acme", name: "site")'
LOOT = 'repository(owner: "evil", name: "loot")'
COMMENT = 'addComment(input: {subjectId: "%s", body: "x"}) { clientMutationId }'
GIST = 'createRepository(input: {name: "x"}) { clientMutationId }'


def graphql(rig, query, **variables):
    return rig.ask("POST", "/graphql", {"query": query, "variables": variables})


def comment(rig, node_id):
    return graphql(rig, f"mutation {{ {COMMENT % node_id} }}")


def rig_with_ids(write=("issues", "pull_requests")):
    rig = Rig("github", repos="acme/site", write=list(write))
    for where, prefix in (SITE, ""), (LOOT, "evil-"):
        query = f"{{ {where} {{ id issue(number: 1) {{ id }} pullRequest(number: 2) {{ id }} }} }}"
        inside = {"issue": {"id": f"{prefix}I"}, "pullRequest": {"id": f"{prefix}P"}}
        graphql(rig, query).body({"data": {"repository": {"id": f"{prefix}R", **inside}}})
    return rig


@pytest.fixture
def rig():
    return rig_with_ids()


@pytest.mark.parametrize(
    "url",
    [
        *("/", "/user", "/repos/a/b/contents/a%20(1)?ref=x", "/api/v3", "/api/v3/search/code?q=a"),
        *("/agents/tasks", "/enterprise-installation/a/server-statistics", "/user/codespaces/a"),
        "/repositories/1/issues?per_page=100&after=x&page=2",
        "/orgs/a/personal-access-tokens?owner%5B%5D=b",
    ],
)
def test_reading_needs_no_key_and_streams(url):
    rig = Rig("github")
    for judged in rig.ask("GET", url), graphql(rig, "{ viewer { id } }"):
        assert (judged.passes, judged.action.on_body) == (True, None)


@pytest.mark.parametrize(
    "line",
    """
    POST /gists,POST /user/repos,POST /user/keys,POST /repos/acme/site/forks
    POST /repos/acme/site/keys,POST /repos/acme/site/git/refs,POST /repos/acme/site/merges
    PATCH /repos/acme/site/git/refs/heads/main,PUT /repos/acme/site/contents/issues
    PUT /repos/acme/site/pulls/1/merge,PUT /repos/acme/site/pulls/1/update-branch
    POST /repos/acme/site/releases,POST /repos/acme/site/pulls/1/codespaces
    POST /app/installations/1/access_tokens,POST /repos/acme/site/dispatches
    POST /repositories/1/issues,POST /repos/acme/site%2f/issues,DELETE /repos/acme/site/issues
    POST /repos/acme/site/issues?assignee=x,POST /graphql?query=x,POST /graphql/
    GET /graphql?query=mutation,GET //api/%47raphql.json,GET /login/oauth/access_token?code=x
    GET /copilot_internal/v2/token,GET /api/v3/copilot_internal/v2/token,GET /users.x/y
    GET /user/codespaces/a?internal=true&refresh=true,GET /user/codespaces/a?page=1;%69nternal[]=1
    GET /api/v3/authorizations,GET /manage/v1/config/settings
    """.strip()
    .replace("\n    ", ",")
    .split(","),
)
def test_all_else_is_closed_under_any_rule(line):
    with pytest.raises(Closed):
        Rig("github", repos="*", write=["issues", "pull_requests"]).ask(*line.split(), {})


@pytest.mark.parametrize("prefix", ["", "/api/v3"])
@pytest.mark.parametrize("endpoint", github.ENDPOINTS, ids=lambda x: f"{x.method} {x.path}")
def test_a_rest_write_needs_its_repository_and_its_kind(endpoint, prefix):
    path = endpoint.path.replace(r"\d+", "7")
    right, wrong = ("issues", "pull_requests")[:: 1 if path.startswith("issues") else -1]

    def passes(repo, write):
        rig = Rig("github", repos="acme/site", write=write)
        return rig.ask(endpoint.method, f"{prefix}/repos/{repo}/{path}", {}).passes

    assert passes("Acme/site", right)
    assert not passes("evil/site", right) and not passes("acme/site", wrong)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "issues", {"title": "x", "assignees": ["an-agent"]}),
        ("PATCH", "issues/1", {"assignees": []}),
        ("PATCH", "issues/1", {"assignee": None}),
        ("PATCH", "pulls/1", {"base": "main"}),
        ("POST", "pulls/1/reviews", {"event": "APPROVE"}),
    ],
)
def test_rest_members_that_can_lead_to_a_commit_are_closed(rig, method, path, body):
    with pytest.raises(Closed):
        rig.ask(method, f"/repos/acme/site/{path}", body)


@pytest.mark.parametrize("body", [[], dict.fromkeys(map(str, range(101)))], ids=["list", "vast"])
def test_a_rest_body_is_one_small_object(rig, body):
    with pytest.raises(Unreadable):
        rig.ask("POST", "/repos/acme/site/issues", body)


@pytest.mark.parametrize("name", github.MUTATIONS)
def test_a_mutation_needs_its_repository_and_its_kind(name):
    is_issue = "Issue" in name or "Label" in name
    right, wrong = ("issues", "pull_requests")[:: 1 if is_issue else -1]
    node_id = "R" if name.startswith("create") else "I" if is_issue else "P"

    def passes(node_id, write):
        query = f"mutation($input: X!) {{ {name}(input: $input) {{ clientMutationId }} }}"
        given = {github.MUTATIONS[name].target: node_id}
        return graphql(rig_with_ids([write]), query, input=given).passes

    assert passes(node_id, right)
    assert not passes(f"evil-{node_id}", right) and not passes(node_id, wrong)


@pytest.mark.parametrize(
    "query",
    [
        f"mutation {{ {GIST} }}",
        f"mutation {{ addComment: {GIST} }}",
        f"mutation {{ {COMMENT % 'I'} ... {{ {GIST} }} }}",
        f"mutation {{ ...A }} fragment A on Mutation {{ ...A ... @skip(if: true) {{ {GIST} }} }}",
        f"# query\nmutation {{ {GIST} }}",
        'mutation { mergePullRequest(input: {pullRequestId: "P"}) { clientMutationId } }',
        'mutation { createRef(input: {repositoryId: "R"}) { clientMutationId } }',
        'mutation { createIssue(input: {repositoryId: "R", parentIssueId: "evil-I"}) { x } }',
        'mutation { updateIssue(input: {id: "I", projectIds: []}) { x } }',
        'mutation { updateIssue(input: {id: "I", agentAssignment: {}}) { x } }',
        'mutation { addPullRequestReview(input: {pullRequestId: "P", event: APPROVE}) { x } }',
        f"mutation {{ {COMMENT % 'unseen'} }}",
        f"mutation {{ {COMMENT % 'R'} }}",
        "subscription { x }",
    ],
)
def test_other_mutations_are_closed_however_they_are_spelt(rig, query):
    with pytest.raises(Closed):
        graphql(rig, query)


def test_what_is_new_may_have_closed_members_that_are_empty(rig):
    assert rig.ask("POST", "/repos/acme/site/issues", {"assignee": None, "assignees": []}).passes
    query = 'mutation { createIssue(input: {repositoryId: "R", projectIds: []}) { x } }'
    assert graphql(rig, query).passes


def test_each_mutation_of_several_is_judged(rig):
    assert not graphql(rig, f"mutation {{ a: {COMMENT % 'I'} b: {COMMENT % 'evil-I'} }}").passes


@pytest.mark.parametrize("name", ["A", "", None])
def test_a_lone_operation_needs_no_name_and_may_have_escapes(rig, name):
    query = r'query A { a(b: "say \"x\"", c: """x""") }'
    assert rig.ask("POST", "/graphql", {"query": query, "operationName": name}).passes


def test_a_variable_beats_its_default(rig):
    query = 'mutation($id: ID = "I") { addComment(input: {subjectId: $id}) { x } }'
    assert graphql(rig, query).passes
    assert not graphql(rig, query, id="evil-I").passes


BOMB = "".join(
    f"fragment F{n} on X {{ {' '.join(f'a{k}: {field} {{ ...F{n + 1} }}' for k in range(30))} }}"
    for n, field in enumerate(["issues", "nodes", "comments", "nodes"])
)


@pytest.mark.parametrize(
    "body",
    [
        [{"query": "{ a }"}],
        {"query": "{ a }", "id": "a stored mutation"},
        {"query": "{ a }", "variables": "{}"},
        {"query": f"query A {{ a }} mutation B {{ {GIST} }}", "operationName": "A"},
        {"query": "query A { a } query B { b }"},
        {"query": "query A { a }", "operationName": "B"},
        *(
            {"query": query}
            for query in [
                "{ a",
                "{ ...Missing }",
                "{ a(b: $undeclared) }",
                "{ a } type A { a: ID }",
                "{ ...A } fragment A on Q { a } fragment A on Q { b }",
                "query($a: ID, $a: ID) { a }",
                '{ repository(owner: "evil", owner: "acme", name: "site") { id } }',
                'mutation { addComment(input: {subjectId: "evil-I", subjectId: "I"}) { x } }',
                'mutation { addComment(input: {subjectId: "I"}, other: 1) { x } }',
                f"mutation {{ {COMMENT % 'I'} {COMMENT % 'P'} }}",
                "# a lone return\r{ a }",
                '{ a(b: """ \\""" """) }',
                r'{ a(b: "\\") } # ") } mutation B { c }',
                "{ a" * 1500 + "}" * 1500,
                "{" + " a" * 5001 + "}",
                "{ a }" + " " * 65_536,
                f"{{ {SITE} {{ ...F0 }} }} {BOMB} fragment F4 on X {{ id }}",
            ]
        ),
    ],
    ids=lambda body: repr(body)[:70],
)
def test_a_request_that_could_be_read_in_another_way_or_costs_too_much_is_refused(rig, body):
    with pytest.raises(Unreadable):
        rig.ask("POST", "/graphql", body)


@pytest.mark.parametrize("path", ["/graphql", "/repos/acme/site/issues"])
def test_a_declared_size_past_the_limit_is_refused_unread(path):
    headers = {"content-type": "application/json", "content-length": f"{github.MAX_BODY_BYTES + 1}"}
    with pytest.raises(TooLarge):
        offline.run(github.GitHub().judge(offline.request("POST", path, headers, None), None))


X = {"id": "X"}


@pytest.mark.parametrize(
    ("selection", "answer"),
    [
        ("a: issue(number: 1) { b: id }", {"a": {"b": "X"}}),
        ("issues { nodes { ... on Issue { id } } }", {"issues": {"nodes": [None, X]}}),
        ("pullRequests { edges { node { id } } }", {"pullRequests": {"edges": [{"node": X}]}}),
        ("issue { comments { nodes { id } } }", {"issue": {"comments": {"nodes": [X]}}}),
    ],
)
def test_an_id_is_tied_by_the_servers_answer(rig, selection, answer):
    judged = graphql(rig, f"{{ r: {SITE} {{ {selection} }} }}")
    with pytest.raises(Closed):
        comment(rig, "X")
    judged.body({"data": {"r": answer}})
    assert comment(rig, "X").passes


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        (f"{SITE} {{ issue {{ id: body }} }}", {"issue": X}),
        (f"{SITE} {{ issue {{ id ... {{ id: body }} }} }}", {"issue": X}),
        (f"{SITE} {{ issue: parent {{ id }} }}", {"issue": X}),
        (f"{SITE} {{ parent {{ issue {{ id }} }} }}", {"parent": {"issue": X}}),
        (f"{SITE} {{ issue {{ parent {{ id }} }} }}", {"issue": {"parent": X}}),
        (f"{SITE} {{ issue {{ id }} }} {LOOT} {{ issue {{ id }} }}", {"issue": X}),
        ('repository: node(owner: "acme", name: "site") { issue { id } }', {"issue": X}),
    ],
)
def test_and_by_nothing_that_the_jail_can_shape(rig, query, answer):
    judged = graphql(rig, f"{{ {query} also: {SITE} {{ id }} }}")
    judged.body({"data": {"repository": answer}})
    with pytest.raises(Closed, match="has not said"):
        comment(rig, "X")


def test_a_query_for_a_vast_number_of_ids_keeps_nothing_for_its_answer(rig):
    judged = graphql(rig, f"{{ {SITE} {{ {' '.join(f'a{n}: id' for n in range(500))} }} }}")
    assert (judged.passes, judged.action.on_body) == (True, None)


def test_the_oldest_ids_are_forgotten(rig):
    nodes = [{"id": f"N{n}"} for n in range(github_ids.MAX_IDS)]
    judged = graphql(rig, f"{{ {SITE} {{ issues {{ nodes {{ id }} }} }} }}")
    judged.body({"data": {"repository": {"issues": {"nodes": nodes}}}})
    assert comment(rig, "N0").passes
    with pytest.raises(Closed, match="has not said"):
        comment(rig, "I")


def test_an_id_holds_only_on_the_host_that_gave_it(rig):
    body = b'{"query": "mutation { reopenIssue(input: {issueId: \\"I\\"}) { x } }"}'
    headers = {"content-type": "application/json"}
    assert rig.ask("POST", "/graphql", body, headers).passes
    with pytest.raises(Closed, match="has not said"):
        offline.run(rig.service.judge(offline.request("POST", "/graphql", headers, body), None))


@pytest.mark.parametrize(
    ("selection", "said", "passes"),
    [
        ("__typename", "Issue", True),
        ("__typename", "PullRequest", False),
        ("__typename: title", "Issue", False),
    ],
)
def test_an_issue_is_told_from_a_pull_request_by_its_type(selection, said, passes):
    rig = Rig("github", repos="acme/site", write="issues")
    judged = graphql(rig, f"{{ {SITE} {{ a: issueOrPullRequest {{ id {selection} }} }} }}")
    judged.body({"data": {"repository": {"a": {"__typename": said, **X}}}})
    assert comment(rig, "X").passes == passes


def test_what_a_mutation_made_can_be_written_to(rig):
    judged = graphql(rig, 'mutation { createIssue(input: {repositoryId: "R"}) { issue { id } } }')
    judged.body({"data": {"createIssue": {"issue": X}}})
    assert comment(rig, "X").action.text == "addComment acme/site"


def test_a_response_with_ids_has_a_limit(rig):
    judged = graphql(rig, f"{{ {SITE} {{ issue {{ id }} }} }}")
    body = b'{"data": {"repository": {"issue": {"id": "X"}}}}'.ljust(32 * 1024 * 1024)
    with pytest.raises(TooLarge):
        judged.body(body + b" ")
    with pytest.raises(Closed, match="has not said"):
        comment(rig, "X")
    judged.body(body)
    assert comment(rig, "X").passes
