import json
from contextlib import suppress

from netjail.config.presets.registries import npmrc_entries
from netjail.services import offline
from netjail.services.pypi import Pypi
from netjail.services.reading import Unreadable
from netjail.services.registry import date_from
from netjail.services.service import Closed
from tests.fuzz.registry import target
from tests.unit.services.rig import Rig

_NOW, _DAY = 1_800_000_000, 86_400
_NPM, _PYPI = Rig("npm", min_age="1d"), Rig("pypi", min_age="1d")


@target(
    b'{"dist-tags":{"latest":"2.0.0"},"versions":{"1.0.0":{},"2.0.0":{}},'
    b'"time":{"1.0.0":"2020-01-01T00:00:00Z","2.0.0":"2030-01-01T00:00:00Z"}}'
)
def npm_packument(data):
    with suppress(Closed, Unreadable):
        shown = json.loads(_NPM.ask("GET", "/a", now=_NOW).body(data))
        assert all(date_from(shown["time"][x]) <= _NOW - _DAY for x in shown["versions"])


@target(
    b'{"versions":["1","2"],"files":[{"filename":"a-1.zip","url":"../a-1.zip#x","upload-time":'
    b'"2020-01-01T00:00:00Z"},{"filename":"a-2-py3-none-any.whl","url":"//[::1]/a?b"}]}'
)
def pypi_page(data):
    with suppress(Closed, Unreadable):
        judged = _PYPI.ask("GET", "/simple/a/", now=_NOW)
        shown = json.loads(judged.body(data, {"content-type": Pypi.page_type}))
        assert all(date_from(x["upload-time"]) <= _NOW - _DAY for x in shown["files"])


@target(b"@s%2fa", b"r/@s/a/-/a-1.0.0.tgz", b"simple/a/", b"packages/a-b-1.tar.gz.metadata?x")
def registry_url(data):
    """No page has been read, so whatever passes must be filtered, or be no package's."""
    for service in "npm", "pypi":
        with suppress(Closed, offline.Unknown):
            rig = _NPM if service == "npm" else _PYPI
            rig.service = type(rig.service)()
            action = rig.ask("GET", "/" + data.decode("latin-1"), now=_NOW).action
            assert action.on_body or action.text in ("ping", "signatures")


@target(b'; a\nregistry = "https://${HOME}/"\n@s:registry=${A?}b # c\n[d]\ne=f')
def npmrc(data):
    entries = list(npmrc_entries(data.decode(errors="replace")))
    assert all(value for _, value in entries) and len(dict(entries)) == len(entries)
