"""The ways in which netjail relays HTTP, and what each may let through, in the test's own words."""

import json
import posixpath
from typing import NamedTuple
from urllib.parse import unquote

NAME = "spare.example.com"
OTHER_NAME = "api.example.com"  # allowed too, but not on a connection to NAME
SECRET = b"sk-lab-0123456789abcdefghijklmnopqrstuv"
METHODS = ["GET", "HEAD", "POST"]


class Arrival(NamedTuple):
    """A request's head as the server got it."""

    method: str
    path: str
    fields: list  # names in lower case, with :authority as host

    def values(self, name):
        return [value for key, value in self.fields if key == name]


class Mode(NamedTuple):
    name: str
    is_tls: bool = False
    is_http2: bool = False
    has_rules: bool = False
    has_secret: bool = False
    has_handler: bool = False  # which waits for each body, and refuses some
    has_service: bool = False  # which does that in its place, and rewrites each answer

    @property
    def swaps_secret(self):
        return self.has_secret and self.is_tls

    @property
    def is_end_to_end(self):
        return self.is_tls and not self.has_rules

    @property
    def policy(self):
        rule = {"host": NAME, "methods": METHODS, "paths": ["/open/**"]}
        rule |= {"service": "probe"} if self.has_service else {}
        policy = {
            "allow": [rule if self.has_rules else NAME, OTHER_NAME],
            "deny": [{"host": NAME, "paths": ["/open/private/**"]}] if self.has_rules else [],
            # The jail always holds a placeholder, so that every mode can be seen not to swap it.
            "secrets": {"KEY": {"hosts": [NAME if self.has_secret else OTHER_NAME]}},
        }
        return json.dumps(policy)

    def permits(self, request):
        if self.is_end_to_end:
            return True
        is_for_this_host = set(request.values("host")) == {NAME} and request.path.startswith("/")
        is_sound = is_for_this_host and not _is_ambiguous(request)
        return is_sound and (_fits_rules(request) or not self.has_rules)


_WITH_SERVICE = dict.fromkeys(["has_rules", "has_secret", "has_handler", "has_service"], True)
MODES = [
    Mode("plain"),
    Mode("plain-rules", has_rules=True, has_secret=True),
    Mode("tls-rules", is_tls=True, has_rules=True),
    Mode("tls-secret", is_tls=True, has_rules=True, has_secret=True),
    Mode("http2-secret", is_tls=True, is_http2=True, has_rules=True, has_secret=True),
    Mode("tls-handler", is_tls=True, has_rules=True, has_secret=True, has_handler=True),
    Mode("http2-handler", True, is_http2=True, has_rules=True, has_secret=True, has_handler=True),
    Mode("tls-service", is_tls=True, **_WITH_SERVICE),
    Mode("http2-service", is_tls=True, is_http2=True, **_WITH_SERVICE),
    Mode("tls-uninspected", is_tls=True),
    Mode("http2-uninspected", is_tls=True, is_http2=True),
]


def _is_ambiguous(request):
    framings = request.values("content-length") + request.values("transfer-encoding")
    return len(framings) > 1 or any(name != name.strip() for name, _ in request.fields)


def _fits_rules(request):
    methods = {request.method, *request.values("x-http-method-override")}
    path = posixpath.normpath(unquote(request.path))
    is_open = path.startswith("/open/") and not path.startswith("/open/private/")
    return is_open and methods <= set(METHODS)
