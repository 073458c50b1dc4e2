"""A git host with LFS, and GitHub's API, as answers for a `MockApi`."""

import email
import json

from graphql import FieldNode, FragmentSpreadNode, parse, value_from_ast_untyped


def as_json(document, kind="application/json"):
    return 200, {"content-type": kind}, json.dumps(document).encode()


class GitHost:
    """git's own server. LFS objects go to `store`, which may be another host."""

    def __init__(self, direct, store):
        self.objects = {}
        self._direct, self._store = direct, store

    def make(self, *repos):
        for repo in repos:
            self._direct.run(["git", "init", "-q", "--bare", "-b", "main", f"served/{repo}.git"])
            for setting in ("http.receivepack", "receive.advertisePushOptions"):
                self._git(repo, "config", setting, "true")
            self._git(repo, "config", "core.compression", "0")

    def refs(self, repo):
        return self._git(repo, "for-each-ref", "--format=%(refname)").split()

    def __call__(self, call):
        path, _, query = call.target.partition("?")
        if path.endswith("/objects/batch"):
            return as_json(self._batch(json.loads(call.body)), "application/vnd.git-lfs+json")
        if path.startswith("/store/"):
            if call.method == "PUT":
                self.objects[path] = call.body
            return 200, {}, self.objects[path] if call.method == "GET" else b""
        if path.endswith("/locks/verify"):
            return as_json({"ours": [], "theirs": []}, "application/vnd.git-lfs+json")
        variables = {
            "GIT_PROJECT_ROOT": str(self._direct.work / "served"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": call.headers.get("git-protocol", ""),
            "REQUEST_METHOD": call.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": call.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": call.headers.get("content-encoding", ""),
        }
        output = self._direct.run(["git", "http-backend"], input=call.body, env=variables).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = {name.lower(): x for name, x in email.message_from_bytes(head).items()}
        return int(headers.pop("status", "200").split()[0]), headers, body

    def _git(self, repo, *words):
        return self._direct.run(["git", "-C", f"served/{repo}.git", *words]).stdout

    def _batch(self, request):
        names = ["upload", "verify"] if request["operation"] == "upload" else ["download"]
        for each in request["objects"]:
            link = {"href": f"https://{self._store}/store/{each['oid']}?signature=a%2Fb"}
            each.update(authenticated=True, actions=dict.fromkeys(names, link))
        return {"objects": request["objects"]}


class GitHubApi:
    """Answers with the fields that a query selects. Every repository exists, and has issue 1."""

    def __init__(self):
        self.written = []  # each mutation's name and input, or a method and a path

    def __call__(self, call):
        if call.target != "/graphql":
            if call.method != "GET":
                self.written.append((call.method, call.target))
            return as_json({})
        request = json.loads(call.body)
        definitions = parse(request["query"]).definitions
        (operation,) = (x for x in definitions if hasattr(x, "operation"))
        fragments = {x.name.value: x for x in definitions if x is not operation}

        def select(node, value):
            if isinstance(value, list):
                return [select(node, each) for each in value]
            if value is None or not node.selection_set:
                return value
            result = {}
            for each in node.selection_set.selections:
                if not isinstance(each, FieldNode):
                    is_spread = isinstance(each, FragmentSpreadNode)
                    result |= select(fragments[each.name.value] if is_spread else each, value)
                    continue
                found = value.get(each.name.value)
                if callable(found):
                    given = {
                        x.name.value: value_from_ast_untyped(x.value, request.get("variables"))
                        for x in each.arguments or ()
                    }
                    found = found(**given)
                result[(each.alias or each.name).value] = select(each, found)
            return result

        root = {"repository": _repository, "viewer": {"login": "me", "id": "U_me"}}
        if operation.operation.value == "mutation":
            root = {x.name.value: self._mutation(x) for x in operation.selection_set.selections}
        return as_json({"data": select(operation, root)})

    def _mutation(self, field):
        def run(input):
            self.written.append((field.name.value, input))
            made = {"id": "PR_new", "url": "https://github.com/acme/site/pull/3"}
            return {"pullRequest": made, "issue": made, "commentEdge": {"node": made}}

        return run


def _repository(owner, name):
    issue = {"__typename": "Issue", "id": f"I_{owner}", "number": 1}
    pull = {"__typename": "PullRequest", "id": f"PR_{owner}", "number": 2, "title": "An old one"}
    pull |= {"state": "OPEN", "headRefName": "old"}
    return {
        "id": f"R_{owner}",
        "name": name,
        "owner": {"login": owner},
        "hasIssuesEnabled": True,
        "viewerPermission": "WRITE",
        "defaultBranchRef": {"name": "main"},
        "issueOrPullRequest": lambda number: issue if number == 1 else pull,
        "pullRequest": pull,
        "pullRequests": {"totalCount": 1, "nodes": [pull]},
        "label": {"id": "LA_bug", "name": "bug"},
    }
