"""Runs git's plumbing.

A repository can name a program or a path in more ways than anyone can list. So the kernel lets this
git start no program, open no socket and follow no link in the project. Its root holds only the
system, the user's ignore rules and attributes, and what the jail sees of the project. The user's
settings may hold tokens, so they are there only for `git config`, which hands a few to the others.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from typing import IO, NamedTuple

from netjail.drafts.checkouts import Checkout
from netjail.errors import SetupError
from netjail.linux.confinement import SYSTEM, Sight, confine
from netjail.linux.folders import SYSTEM_PATH, config_folder
from netjail.linux.mounts import is_within
from netjail.linux.paths import Found, Resolver
from netjail.linux.seccomp import no_children_or_sockets
from netjail.linux.steps import StepFailed
from netjail.text import printable

_SETTINGS = {
    **dict.fromkeys(("core.fsmonitor", "core.commitGraph", "core.multiPackIndex"), "false"),
    "core.hooksPath": os.devnull,
}
_VARIABLES = {
    "PATH": SYSTEM_PATH,
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    **dict.fromkeys(("GIT_TRACE2", "GIT_TRACE2_EVENT", "GIT_TRACE2_PERF"), "0"),  # to any file
}
_MAX_INCLUDES = 100
_MAX_SETTINGS_BYTES = 16 * 1024 * 1024
_HANDED_ON = re.compile(
    r"(author|committer|i18n|index|user)\.\w+"
    r"|core\.(attributesfile|excludesfile|fsyncmethod|ignorecase|logallrefupdates|sharedrepository)"
)
_USERS_SCOPES = ("system", "global")
NAMED_AS_GITS = re.compile(r"(?i)ignore|exclude|attributes|\.pub$")
RULE_FILES = {"ignore": "core.excludesfile", "attributes": "core.attributesfile"}
SETTINGS_SECONDS = 20
MAX_LOGGED = 1_000
_PASSED_OVER = re.compile(
    r"unable to access '(.*)': (?:Too many levels of symbolic links|Symbolic)"
)
_CANNOT_CONFINE = (
    "git cannot be run safely here, which takes Linux 5.14, user namespaces and libseccomp; "
    "see: netjail doctor"
)


class GitFailed(SetupError):
    """With git's own words for the cause."""

    fix = "mend that repository"


class BehindALink(GitFailed):
    fix = "put a copy in its place"


class Setting(NamedTuple):
    scope: str
    file: str
    key: str
    value: str


class Git:
    def __init__(
        self,
        folder: str,
        top: str | None = None,
        sight: Sight | None = None,
        files: Sequence[int] = (),
    ) -> None:
        """With a `sight` it has the user's settings. With none, netjail has made all that it reads.

        It inherits the descriptors in `files`. Nothing is left for git to discover, since a project
        can mislead that.
        """
        self.unread: set[str] = set()  # the links that it has passed over
        self._sight, self._files = sight, files
        self._installation = _installation(sight.hidden) if sight else []
        self._variables = {"GIT_DIR": folder, **({"GIT_WORK_TREE": top} if top else {})}
        homes = {x: os.environ.get(x, "") for x in ("HOME", "XDG_CONFIG_HOME") if sight}
        self._variables |= {name: path for name, path in homes.items() if os.path.isabs(path)}
        self._start = top or "/"
        self._settings = dict(_SETTINGS)

    @classmethod
    def to_read(cls, checkout: Checkout, sight: Sight) -> "Git":
        return cls(checkout.git, checkout.top, sight)

    @classmethod
    def to_change(cls, checkout: Checkout, sight: Sight, scratch: str) -> "Git":
        """Writing the index can run a filter, and newer versions take hooks from the settings."""
        git = cls.to_read(
            checkout, sight._replace(writable=(checkout.git, checkout.common, scratch))
        )
        git._settings["core.fsync"] = "all"  # the draft is about to go
        for name in {key.rpartition(".")[0] for key, _ in git.settings()}:
            if name.startswith("hook."):
                git._settings[f"{name}.enabled"] = "false"
            elif name.startswith("filter."):
                git._settings |= {f"{name}.{key}": "" for key in ("clean", "process", "required")}
        return git

    def run(
        self,
        *words: str,
        given: bytes | IO[bytes] = b"",
        into: IO[bytes] | None = None,
        may_find_nothing: bool = False,
        variables: Mapping[str, str] | None = None,
        timeout: float | None = None,
        shown: list[Found] | None = None,
    ) -> bytes:
        """`shown` gives those of the user's files that it sees, in place of the rules."""
        if not has_git():
            raise SetupError("git is needed for this repository; install it in /usr/bin")
        shown, handed = self._from_the_user() if shown is None else (shown, {})
        settings = handed | self._settings
        own = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            own |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        # An older git ignores those variables, but not these options.
        options = (x for each in _SETTINGS.items() for x in ("-c", "=".join(each)))
        try:
            done = subprocess.run(
                ["git", *options, *words],
                input=given if isinstance(given, bytes) else None,
                stdin=None if isinstance(given, bytes) else given,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=timeout,
                preexec_fn=partial(self._prepare_child, shown, no_children_or_sockets()),
                pass_fds=self._files,
                env=own | _VARIABLES | self._variables | dict(variables or {}),
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(
                f"git {words[0]} hangs, so a file that it reads may be a pipe"
            ) from None
        except (subprocess.SubprocessError, StepFailed):
            raise SetupError(_CANNOT_CONFINE) from None
        if done.returncode not in (0, int(may_find_nothing)):
            if links := _PASSED_OVER.findall(os.fsdecode(done.stderr.rpartition(b"fatal: ")[2])):
                raise BehindALink(
                    f"git needs {printable(links[0])}, which may be a planted symbolic link"
                )
            cause = printable(" ".join(os.fsdecode(done.stderr[-500:]).split()))
            raise GitFailed(f"git {words[0]} failed ({cause})")
        self.unread.update(_PASSED_OVER.findall(os.fsdecode(done.stderr)))
        return done.stdout or b""

    def sees(self, real_path: str) -> bool:
        folders = self._sight.untrusted if self._sight else ()
        files = chain(*_users_files(frozenset(folders)))
        return any(is_within(real_path, x) for x in (*folders, *(x.path for x in files)))

    def _from_the_user(self) -> tuple[list[Found], dict[str, str]]:
        """The files of rules, and those settings that the project's own leave in force."""
        if not (self._sight and "GIT_WORK_TREE" in self._variables):
            return [], {}
        last = {x.key: x for x in self.all_settings if _HANDED_ON.fullmatch(x.key)}
        handed = {x.key: x.value for x in last.values() if x.scope in _USERS_SCOPES}
        return _users_files(frozenset(self._sight.untrusted))[1], handed

    def _prepare_child(self, shown: list[Found], install_filter: Callable[[], None]) -> None:
        if self._sight:
            confine(self._sight, [*self._installation, *shown])
        os.chdir(self._start)
        install_filter()

    def text(self, *words: str) -> str:
        """Empty if git finds nothing."""
        return os.fsdecode(self.run(*words, may_find_nothing=True)).removesuffix("\n")

    def fields(self, *words: str, given: bytes = b"") -> list[str]:
        """For a command with -z."""
        output = self.run(*words, given=given, may_find_nothing=True)
        return os.fsdecode(output).split("\0")[:-1]

    def settings(self) -> list[tuple[str, str]]:
        return [(x.key, x.value) for x in self.all_settings]

    @cached_property
    def all_settings(self) -> list[Setting]:
        """The project's are read by themselves, since they can ask about the user's."""
        files = _users_files(frozenset(self._sight.untrusted))[0] if self._sight else []
        users = [x for x in self.read_settings(shown=files) if x.scope in _USERS_SCOPES]
        return users + [x for x in self.read_settings() if x.scope in ("local", "worktree")]

    def read_settings(
        self, text: bytes | None = None, shown: Sequence[Found] = ()
    ) -> list[Setting]:
        """Given one file's `text`, what that includes is not read."""
        source = ["--includes"] if text is None else ["--no-includes", "--file", "-"]
        words = "config", *source, "--show-scope", "--show-origin", "-lz"
        output = self.run(
            *words,
            given=text or b"",
            may_find_nothing=True,
            timeout=SETTINGS_SECONDS,
            shown=[*shown],
        )
        rows = os.fsdecode(output).split("\0")[:-1]
        return [
            Setting(scope, origin.removeprefix("file:"), key, value if has_value else "true")
            for scope, origin, row in zip(rows[::3], rows[1::3], rows[2::3], strict=True)
            for key, has_value, value in [row.partition("\n")]
        ]

    def refs(self) -> dict[str, str]:
        lines = self.text("for-each-ref", "--format=%(refname) %(objectname)").split("\n")
        return dict(line.rsplit(" ", 1) for line in lines if line)

    def set_ref(self, *words: str) -> None:
        """A symbolic ref that was planted could lead to any file in the git folder."""
        self.run("update-ref", "--no-deref", *words)

    def head(self) -> tuple[str, str]:
        """The branch and the commit. Either may be empty."""
        return self.text("symbolic-ref", "-q", "HEAD"), self.text(
            "rev-parse", "-q", "--verify", "HEAD"
        )

    def stashes(self) -> list[str]:
        with suppress(GitFailed):  # there is none
            return self.text("rev-list", "-g", f"-n{MAX_LOGGED}", "refs/stash").split()
        return []

    def left_detached(self) -> list[str]:
        """The commits that HEAD has left when it had no branch."""
        with suppress(GitFailed):  # there is no commit yet
            log = self.text("log", "-g", f"-n{MAX_LOGGED}", "--no-show-signature", "--format=%gs")
            return re.findall(r"(?m)^checkout: moving from ([0-9a-f]{40,64}) ", log)
        return []

    def index(self) -> dict[str, str]:
        """The mode and the object of each path. One that is unmerged has its stage too."""
        rows = (x.split("\t", 1) for x in self.fields("ls-files", "-sz"))
        return {path: entry.removesuffix(" 0") for entry, path in rows}

    def tree(self, commit: str) -> dict[str, str]:
        """In the form of `index`."""
        rows = (x.split("\t", 1) for x in self.fields("ls-tree", "-rz", commit)) if commit else ()
        return {path: " ".join(entry.split()[::2]) for entry, path in rows}


def users_settings_files() -> list[str]:
    in_config = f"{os.path.dirname(config_folder())}/git/config"
    return ["/etc/gitconfig", in_config, os.path.expanduser("~/.gitconfig")]


def _installation(hidden: Collection[str]) -> list[Found]:
    program, *system = _program_and_system()
    return [program, *(x for x in system if x.mode and x.path != "/" and x.path not in hidden)]


@cache
def _program_and_system() -> list[Found]:
    resolver = Resolver()
    program = resolver.find(shutil.which("git", path=SYSTEM_PATH) or "/usr/bin/git")
    return [program, *map(resolver.find, (*SYSTEM, re.sub("/bin/git$", "", program.path)))]


@cache
def _users_files(project: frozenset[str]) -> tuple[list[Found], list[Found]]:
    """Those with settings, and those with rules.

    A jail may have written one that lies in the project, so it can name only files of rules.
    """
    resolver, files = Resolver(project, works_here=False), users_settings_files()
    tops = [x.removesuffix("/.git") for x in project]  # so a worktree's main one counts too

    def is_trusted(file: str) -> bool:
        return not any(is_within(resolver.find(file).path, x) for x in tops)

    settings = settings_in(files, resolver, may_include=is_trusted)
    rules = [f"{os.path.dirname(config_folder())}/git/{x}" for x in RULE_FILES]
    for each in (x for x in settings if x.key in RULE_FILES.values()):
        name = os.path.basename(resolver.find(path := os.path.expanduser(each.value)).path)
        rules += [path] if is_trusted(each.file) or NAMED_AS_GITS.search(name) else []
    files += included_by(
        [x for x in settings if x.key.startswith("include") and is_trusted(x.file)]
    )

    def found(*paths: str) -> list[Found]:
        ends = (x for x in map(resolver.find, filter(os.path.isabs, paths)) if stat.S_ISREG(x.mode))
        return [_looping(x, link) if (link := resolver.planted_link(x)) else x for x in ends]

    return found(*files), found(*rules)


def _looping(found: Found, link: str) -> Found:
    """The link leads to itself, so git complains of it only if it needs the file."""
    way = found.way[: found.way.index(link) + 1]
    return found._replace(path=os.devnull, way=way, links=found.links | {link: link})


def settings_in(
    files: Iterable[str], resolver: Resolver, may_include: Callable[[str], bool] = lambda _: True
) -> list[Setting]:
    """Also of all that these files may include. None is read through a planted link."""
    ahead, settings = list(files), []
    for file in ahead:
        found = resolver.find(file)
        if stat.S_ISREG(found.mode) and not resolver.planted_link(found):
            with suppress(OSError, GitFailed), open(resolver.open_to_read(found.path), "rb") as it:
                text = it.read(_MAX_SETTINGS_BYTES + 1) or b""
                if len(text) > _MAX_SETTINGS_BYTES or len(ahead) > _MAX_INCLUDES:
                    raise SetupError(
                        f"git's settings may have {_MAX_INCLUDES} files of 16 MiB each, and "
                        "these are past that; include less"
                    )
                new = [Setting("", file, *each) for each in settings_of(text)]
                ahead += [x for x in included_by(new) if x not in ahead] * may_include(file)
                settings += new
    return settings


@cache
def settings_of(text: bytes) -> list[tuple[str, str]]:
    """Those in one file's text, without what it includes."""
    return [(x.key, x.value) for x in Git(os.devnull).read_settings(text)]


def included_by(settings: list[Setting]) -> Iterator[str]:
    """Under any condition. A relative path starts from the top of the work tree."""
    for _, file, key, value in settings:
        if key.startswith("include") and key.endswith(".path"):
            yield os.path.join(os.path.dirname(file), os.path.expanduser(value))


def new_repository(folder: str, formats: Mapping[str, str]) -> None:
    """Bare and empty, with no settings but the formats."""
    for name in "objects/info", "refs":
        os.makedirs(f"{folder}/{name}")
    settings = [("core.bare", "true"), ("core.repositoryformatversion", "1"), *formats.items()]
    for name, text in ("config", setting_lines(settings)), ("HEAD", "ref: refs/heads/none\n"):
        with open(f"{folder}/{name}", "x") as file:
            file.write(text)


def setting_lines(settings: Iterable[tuple[str, str]]) -> str:
    """As git's config files have them."""
    lines, last = [], ""
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        head = f"[{section} {_in_quotes(subsection)}]" if subsection else f"[{section}]"
        is_plain = re.fullmatch(r"[\w./:@+*-]+", value)
        lines += [head] * (head != last) + [
            f"\t{name} = {value if is_plain else _in_quotes(value)}"
        ]
        last = head
    return "".join(f"{line}\n" for line in lines)


def _in_quotes(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def has_git() -> bool:
    return bool(shutil.which("git", path=SYSTEM_PATH))
