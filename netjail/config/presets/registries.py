"""The rules of the presets `pip` and `npm`, from the user's settings or the installed tool.

The tools are read and never run: a checkout can put its own on PATH, and they obey the project.
"""

import configparser
import json
import os
import re
import stat
import sys
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from netjail.errors import PolicyError
from netjail.linux.mounts import is_within
from netjail.linux.paths import NOTHING_THERE, Resolver, ancestors, working_folder
from netjail.policy.rules import parse_rule
from netjail.services.pypi import ARCHIVES, METADATA
from netjail.services.registry import INDEX_FORM
from netjail.text import printable

ETC = "/etc"
PREFIXES = ("/usr/local", "/usr", sys.base_prefix, sys.prefix)  # after those that PATH implies
_MAX_CHARACTERS = 1024 * 1024
_PIP_SOURCES = tuple(
    f"lib/python3*/{folder}/pip/_internal/models/index.py"
    for folder in ("site-packages", "dist-packages")
)
_PIP_DEFAULT = re.compile(
    r"""^PyPI = PackageIndex\(\s*["'](.+?)/?["'],\s*file_storage_domain=["'](.+?)["']""", re.M
)
_BAD_TOML = (ValueError, AttributeError, KeyError, TypeError, RecursionError)
_UV_NAME = r"[\w.-]+"
_NPM_SOURCES = (
    "lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions/definitions.js",
    "lib/node_modules/npm/lib/utils/config/definitions.js",  # before 9.7
    "share/nodejs/@npmcli/config/lib/definitions/definitions.js",  # as Debian lays them out
    "share/nodejs/npm/lib/utils/config/definitions.js",
)
# Not all beneath a registry, where a shared mirror may keep a Python index.
_NPM_PATHS = ("*", "@**", "**.tgz", "-/**", "*/latest", *(f"*/{n}*.*.*" for n in range(10)))
_NPM_DEFAULT = re.compile(r"(?:Definition|define)\('registry', \{\s*default: '(.+?)'")


class _Index(NamedTuple):
    url: str
    source: str  # a variable or a file, for messages
    is_default: bool = False
    name: str = ""  # by which uv finds its password
    is_explicit: bool = False  # uv takes from it only what a project pins to it


_Rule = dict[str, Any]
# With the variables that name their indexes, and those of them that would hide a file's password.
_Found = tuple[list[_Rule], dict[str, str], set[str]]


def worked_out(
    preset: str, min_age: str | None, stores: Sequence[str]
) -> tuple[str, dict[str, str], set[str]]:
    """The preset's `allow` as YAML, and its variables. Raises PolicyError."""
    files = _OwnFiles(preset)
    rules, variables, hiding = _for_pip(files) if preset == "pip" else _for_npm(files)
    rules += [_store_rule(store, rule) for store in stores for rule in rules]
    age = {"min_age": min_age} if min_age else {}
    lines = dict.fromkeys(f"\n  - {json.dumps(rule | age)}" for rule in rules)
    return f"allow:{''.join(lines) or ' []'}\n", variables, hiding


def _store_rule(store: str, of_index: _Rule) -> _Rule:
    """For a second host. Only the policy names one: a link may be a package author's choice."""
    host, _, path = store.rstrip("/").partition("/")
    rule = of_index | {"host": f"https://{host}", "paths": [f"/{path}/**"]}
    return {key: value for key, value in rule.items() if path or key != "paths"}


class _OwnFiles:
    """Reads only what lies outside the project, by a way that nobody planted."""

    def __init__(self, preset: str) -> None:
        self.label = f"preset {preset}"
        self._resolver = resolver = Resolver()
        self.home = os.path.expanduser("~")
        start, home = working_folder(), resolver.find(self.home).path
        # All of them, since a jail can plant a .git nearer by.
        checkouts = [x for x in ancestors(start) if resolver.checkout_of(x) == x]
        # The home folder is no project, nor is one above it, unless that is a checkout.
        self._project = [] if is_within(home, start) else [start]
        self._project += (x for x in checkouts if x not in ("/", home))

    def settings(self, path: str) -> str:
        """Empty if there are none, or if they are the project's."""
        found, label = self._resolver.find(path), f"{self.label}: {printable(path)}"
        if found.error in NOTHING_THERE or self._is_the_projects(found.way):
            return ""
        self._resolver.refuse_planted_link(found, label)
        try:
            return self._read(found.path)
        except OSError as error:
            if found.error:  # a closed folder, in which the tool finds nothing either
                return ""
            raise PolicyError(f"{label}: {error.strerror}; make it readable") from None

    def of_the_project(self, name: str) -> Iterator[str]:
        """Only to learn which variables would outrank its settings. No link is followed."""
        for folder in self._project:
            with suppress(OSError):
                yield self._read(os.path.join(folder, name))

    def installed(self, sources: Iterable[str], default: re.Pattern[str]) -> tuple[str, ...]:
        """The prefix of the first tool whose source holds the default, and the groups of that."""
        folders = (os.path.split(x.rstrip("/")) for x in os.environ.get("PATH", "").split(":"))
        on_path = (x for x, name in folders if name == "bin" and self._may_hold_tools(x))
        for prefix in dict.fromkeys([*on_path, *PREFIXES]):
            for path in (x for source in sources for x in self._matching(prefix or "/", source)):
                with suppress(OSError):
                    if match := default.search(self._read(path)):
                        return prefix, *match.groups()
        return ()

    def _may_hold_tools(self, prefix: str) -> bool:
        """A virtual environment is some project's, wherever it lies."""
        is_active = prefix == os.environ.get("VIRTUAL_ENV", "").rstrip("/")
        is_virtual = is_active or self._resolver.find(f"{prefix}/pyvenv.cfg").mode
        return os.path.isabs(prefix) and not is_virtual

    def _matching(self, folder: str, pattern: str) -> Iterator[str]:
        """Real paths."""
        found = self._resolver.find(folder)
        if found.error or self._resolver.planted_link(found) or self._is_the_projects(found.way):
            return
        name, _, rest = pattern.partition("/")
        if not name:
            yield found.path
            return
        names = [name]
        if "*" in name:
            with suppress(OSError):
                names = sorted(x for x in os.listdir(found.path) if fnmatchcase(x, name))
        for each in names:
            yield from self._matching(os.path.join(found.path, each), rest)

    def _is_the_projects(self, way: Iterable[str]) -> bool:
        return any(x != top and is_within(x, top) for x in way for top in self._project)

    def _read(self, real_path: str) -> str:
        if not stat.S_ISREG(self._resolver.look(real_path).mode):
            return ""
        if self._resolver.look(os.path.dirname(real_path)).mode & stat.S_IWOTH:  # as /tmp is
            return ""
        descriptor = self._resolver.open_to_read(real_path)
        with open(descriptor, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_CHARACTERS)

    def unreadable(self, path: str) -> PolicyError:
        """It quotes nothing, since such files hold passwords."""
        return PolicyError(f"{self.label}: {printable(path)} is not valid; correct its syntax")

    def no_default(self, tool: str, variable: str) -> PolicyError:
        return PolicyError(
            f"{self.label}: your settings name no index, and no {tool} was found outside the "
            f"project to take the default from; install {tool}, or set {variable}"
        )


def _plain(index: _Index, label: str) -> tuple[str, str]:
    """Its origin, and its path with a final slash. A password in the URL is left behind."""
    try:
        url = urlsplit(index.url)
        origin, base = f"{url.scheme}://{url.netloc.rpartition('@')[2]}", url.path.rstrip("/") + "/"
        is_usable = re.fullmatch(INDEX_FORM, origin + base) and not parse_rule(origin).networks
    except ValueError:
        is_usable = False
    # A password with a bare / ? or # would be taken for the host or the path, and be shown.
    if not is_usable or re.search(r"@[^/]*[.:]", base) or "@" in url.query + url.fragment:
        raise PolicyError(
            f"{label}: {printable(index.source)} names an index that is no plain URL with a host "
            "name; write it as https://mirror.example.com/path/, with any password "
            "percent-encoded, or use a rule and no preset"
        )
    return origin, base


def _rule(index: _Index, service: str, label: str) -> tuple[_Rule, str]:
    """With no paths yet, and the index's own path."""
    origin, base = _plain(index, label)
    # A mirror that the user chose is often on their own network.
    private = {} if index.is_default else {"private": True}
    return {"host": origin, **private, "service": service, "index": origin + base}, base


def _remote(indexes: Iterable[_Index]) -> list[_Index]:
    return [x for x in indexes if not x.url.startswith(("file:", "/", "."))]


def _for_pip(files: _OwnFiles) -> _Found:
    (pips, pips_extra), (uvs, uvs_extra) = _pip_settings(files), _uv_settings(files)
    main, tool = [*pips, *uvs], files.installed(_PIP_SOURCES, _PIP_DEFAULT)
    if not (main or tool):
        raise files.no_default("pip", "PIP_INDEX_URL")
    main = main or [_Index(f"{tool[1]}/simple/", "pip's default", is_default=True)]
    rules = []
    for index in _remote([*main, *pips_extra, *uvs_extra]):
        rule, base = _rule(index, "pypi", files.label)
        # Files lie beside the index. By their endings, they are told from another service's.
        above = os.path.dirname(base.rstrip("/")).rstrip("/")
        endings = [*ARCHIVES, *(x + METADATA for x in ARCHIVES[:2])]
        rules.append(rule | {"paths": [f"{base}*/", *(f"{above}/**{x}" for x in endings)]})
        if tool and rule["host"] == tool[1]:
            store = _Index(f"https://{tool[2]}", "pip's default", is_default=True)
            rules.append(_rule(store, "pypi", files.label)[0] | {"index": rule["index"]})
    # With a main index for only one of the two, the other's default is not open.
    handed = {
        "PIP_INDEX_URL": [x._replace(name="") for x in (pips or uvs)[:1]],
        "PIP_EXTRA_INDEX_URL": pips_extra,
        "UV_DEFAULT_INDEX": (uvs or pips)[:1],
        "UV_INDEX": [x for x in uvs_extra if not x.is_explicit],
    }
    own = handed | {"PIP_INDEX_URL": pips[:1], "UV_DEFAULT_INDEX": uvs[:1]}
    variables = {name: _as_variable(indexes, files.label) for name, indexes in handed.items()}
    for_pip = f"{variables['PIP_INDEX_URL']} {variables['PIP_EXTRA_INDEX_URL']}"
    variables["PIP_TRUSTED_HOST"] = " ".join(  # or pip passes over an index that has no TLS
        f"{x.hostname}:{x.port or 80}" for x in map(urlsplit, for_pip.split()) if x.scheme == "http"
    )
    theirs = set(_set_by_the_project(files))
    variables = {name: value for name, value in variables.items() if value and name not in theirs}
    if "UV_DEFAULT_INDEX" in variables and uvs and uvs[0].source == "UV_INDEX_URL":
        variables["UV_INDEX_URL"] = variables.pop("UV_DEFAULT_INDEX")  # so that a kept one wins
    return rules, variables, {name for name, x in own.items() if any(map(_has_a_login, x))}


def _has_a_login(index: _Index) -> bool:
    """In a file, which a jail that shares the home reads itself."""
    return "/" in index.source and "@" in urlsplit(index.url).netloc


def _as_variable(indexes: Iterable[_Index], label: str) -> str:
    urls = ("=".join([x.name, "".join(_plain(x, label))]) for x in _remote(indexes))
    return " ".join(url.removeprefix("=") for url in urls)


def _config_folders(files: _OwnFiles) -> tuple[list[str], str]:
    """The machine's, and the user's."""
    shared = (os.environ.get("XDG_CONFIG_DIRS") or f"{ETC}/xdg").split(":")
    return shared, os.environ.get("XDG_CONFIG_HOME") or f"{files.home}/.config"


def _pip_settings(files: _OwnFiles) -> tuple[list[_Index], list[_Index]]:
    """The main index and the extra ones. A virtual environment's pip.conf is the project's."""
    shared, own = _config_folders(files)
    paths = [*(f"{x}/pip/pip.conf" for x in shared), f"{ETC}/pip.conf"]
    named = os.environ.get("PIP_CONFIG_FILE")
    if not (named and files.settings(named)):
        paths += f"{files.home}/.pip/pip.conf", f"{own}/pip/pip.conf"
    found: dict[tuple[str, str], list[_Index]] = {}
    for path in [] if named == os.devnull else filter(None, [*paths, named]):
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(files.settings(path))
        except configparser.Error:
            raise files.unreadable(path) from None
        for section in parser.sections():
            for key, value in parser.items(section):
                if urls := value.split():
                    found[section, key.replace("_", "-").removeprefix("--")] = [
                        _Index(url, path) for url in urls
                    ]
    main, extra = (
        _in_variables(f"PIP_{key.upper().replace('-', '_')}")
        or found.get(("install", key))
        or found.get(("global", key), [])
        for key in ("index-url", "extra-index-url")
    )
    return main, extra


def _uv_settings(files: _OwnFiles) -> tuple[list[_Index], list[_Index]]:
    shared, own = _config_folders(files)
    named = os.environ.get("UV_CONFIG_FILE")
    main = _in_variables("UV_DEFAULT_INDEX") or _in_variables("UV_INDEX_URL")
    extra = [*_in_variables("UV_INDEX"), *_in_variables("UV_EXTRA_INDEX_URL")]
    for path in [named] if named else [f"{x}/uv/uv.toml" for x in (own, *shared, ETC)]:
        try:
            listed = _uv_indexes(tomllib.loads(files.settings(path)))
            main = main or [_uv_index(x, path) for x in listed if x.get("default")][:1]
            extra += (_uv_index(x, path) for x in listed if not x.get("default"))
        except _BAD_TOML:
            raise files.unreadable(path) from None
    return main, extra


def _uv_indexes(document: dict[str, Any]) -> list[dict[str, Any]]:
    listed = []
    for table in document.get("pip", {}), document:
        listed += [*table.get("index", []), *({"url": x} for x in table.get("extra-index-url", []))]
        listed += [{"url": table["index-url"], "default": True}] if "index-url" in table else []
    return listed


def _set_by_the_project(files: _OwnFiles) -> Iterator[str]:
    """The variables that would put the user's indexes before the project's own."""
    for text in *files.of_the_project("uv.toml"), *files.of_the_project("pyproject.toml"):
        with suppress(*_BAD_TOML):
            document = tomllib.loads(text)
            for index in _uv_indexes(document.get("tool", {}).get("uv", document)):
                yield from (
                    ["UV_INDEX", "UV_DEFAULT_INDEX"] if index.get("default") else ["UV_INDEX"]
                )


def _uv_index(table: dict[str, Any], source: str) -> _Index:
    name = table["name"] if re.fullmatch(_UV_NAME, table.get("name", "")) else ""
    return _Index(table["url"].strip(), source, name=name, is_explicit=bool(table.get("explicit")))


def _in_variables(variable: str) -> list[_Index]:
    """uv lets NAME= go before a URL."""
    found = re.findall(rf"(?:({_UV_NAME})=)?(\S+)", os.environ.get(variable, ""))
    return [_Index(url, variable, name=name) for name, url in found]


def _for_npm(files: _OwnFiles) -> _Found:
    tool = files.installed(_NPM_SOURCES, _NPM_DEFAULT)
    settings = _npm_settings(files, prefix=tool[0] if tool else None)
    if "registry" not in settings:
        if not tool:
            raise files.no_default("npm", "NPM_CONFIG_REGISTRY")
        settings["registry"] = _Index(tool[1], "npm's default", is_default=True)
    theirs = {key for text in files.of_the_project(".npmrc") for key, _ in npmrc_entries(text)}
    rules = []
    variables: dict[str, str] = {}
    hiding: set[str] = set()
    for key, index in settings.items():
        if re.fullmatch(r"(@[^:]+:)?registry", key):
            rule, base = _rule(index, "npm", files.label)
            rules.append(rule | {"paths": [base + x for x in _NPM_PATHS]})
            if not index.is_default and key not in theirs:  # a newer pnpm has variables of its own
                variables |= {f"{x}_config_{key}": rule["index"] for x in ("npm", "pnpm")}
                hiding |= {f"{x}_config_{key}" for x in ("npm", "pnpm") if _has_a_login(index)}
    return rules, variables, hiding


def _npm_settings(files: _OwnFiles, prefix: str | None) -> dict[str, _Index]:
    """By key. Of several places that set one, the first holds."""
    settings: dict[str, _Index] = {}
    # `npm run` hands the project's .npmrc to its script in these variables.
    if "npm_execpath" not in os.environ:
        for name, value in os.environ.items():
            if value and name.lower().startswith("npm_config_"):
                settings[name.lower().removeprefix("npm_config_")] = _Index(value, name)

    def add(key: str, usual: str | None) -> None:
        if path := os.path.expanduser(settings[key].url) if key in settings else usual:
            for name, value in npmrc_entries(files.settings(path)):
                settings.setdefault(name, _Index(value, path))

    add("userconfig", f"{files.home}/.npmrc")
    top = os.path.expanduser(settings["prefix"].url) if "prefix" in settings else prefix
    add("globalconfig", None if top is None else f"{top}/etc/npmrc")
    if prefix in ("", "/usr"):  # Debian's npm keeps it there
        add("globalconfig", f"{ETC}/npmrc")
    return settings


def npmrc_entries(text: str) -> Iterable[tuple[str, str]]:
    """Those before any section, with ${VARIABLE} filled in. A key's last value holds."""
    entries = {}
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            break
        key, is_set, value = map(str.strip, line.partition("="))
        if is_set and not key.startswith((";", "#")):
            is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
            value = value[1:-1] if is_quoted else re.split("[;#]", value)[0].strip()
            entries[key.strip("\"'")] = re.sub(
                r"\$\{(\w+)(\??)\}", lambda x: os.environ.get(x[1], "" if x[2] else x[0]), value
            )
    return [(key, value) for key, value in entries.items() if value]
