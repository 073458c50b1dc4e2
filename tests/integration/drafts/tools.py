"""What the tests of drafts and homes share."""

import os
import stat
from pathlib import Path

DRAFT = 'files: {draft: [.], hide: ["**/.env*"]}'
WORKSPACE = "extends: [builtin:workspace]"
SECRET = "a-credential"
IDENTITY = "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n"
# More than is copied, so it is left to an overlay.
LARGE_IGNORED = (
    "mkdir -p node_modules/lib; for n in $(seq 300); do echo $n > node_modules/lib/$n; done"
)


def snapshot(top: Path, with_git=True) -> dict[str, tuple]:
    """Every file and link, with what git would note of it."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [x for x in folders if with_git or x != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files)):
            mode, name = path.lstat().st_mode, str(path.relative_to(top))
            if stat.S_ISLNK(mode):
                found[name] = "link", os.readlink(path)
            elif stat.S_ISREG(mode):
                found[name] = bool(mode & stat.S_IXUSR), path.read_bytes()
    return found


def stored(work: Path, kind="drafts") -> list[Path]:
    return sorted((work / ".local/state/netjail" / kind).iterdir())
