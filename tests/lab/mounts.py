"""The lab's view of the file system. No other process sees these mounts."""

import os
import secrets
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import kernel
from .addresses import RESOLVER
from .waiting import TIME_SCALE

ETC = {
    "resolv.conf": f"nameserver {RESOLVER.v4}\noptions timeout:{TIME_SCALE} attempts:1\n",
    "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
}


def build() -> Path:
    """Enter a new mount namespace and return a scratch folder that lives in memory."""
    kernel.unshare(kernel.CLONE_NEWNS)
    kernel.mount("none", "/", flags=kernel.MS_REC | kernel.MS_PRIVATE)
    _cover(Path("/run"))
    scratch = new_folder(Path("/tmp"), "netjail-lab-")
    _cover(scratch)
    (scratch / "etc").mkdir()
    for name, text in ETC.items():
        source = scratch / "etc" / name
        source.write_text(text)
        target = Path("/etc", name).resolve()
        if not target.exists():  # a symlink into the /run that was just covered
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        kernel.mount(source, target, flags=kernel.MS_BIND)
    return scratch


def new_folder(parent: Path, prefix: str) -> Path:
    """The names of mkdtemp can spell a word or a number that netjail or a test looks for."""
    while True:
        folder = parent / (prefix + "".join(secrets.choice("jkqvwz") for _ in range(8)))
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            return folder


def open_way_to(path: Path) -> None:
    """Let any user reach `path`, though a folder on the way has mode 0700."""
    path = path.resolve()
    for folder in [*reversed(path.parents), path]:
        if not folder.stat().st_mode & stat.S_IXOTH:
            _replace_with_open_folder(folder)
    os.chdir(os.getcwd())


def own_temporary_folders(kept: list[Path]) -> None:
    empty(["/tmp", "/dev/shm"], "1777", kept)


def empty(folders: list[str], mode: str, kept: Sequence[Path]) -> None:
    """Put empty folders in place of these. The folders in `kept` stay where they are."""
    sources = {path: os.open(path, os.O_PATH) for path in kept}
    for folder in folders:
        kernel.mount("lab", folder, "tmpfs", options=f"mode={mode}")
    for path, source in sources.items():
        if not path.exists():
            path.mkdir(parents=True)
            kernel.mount(f"/proc/self/fd/{source}", path, flags=kernel.MS_BIND | kernel.MS_REC)
        os.close(source)


def _cover(folder: Path) -> None:
    kernel.mount("lab", folder, "tmpfs", options="mode=755")


def _replace_with_open_folder(folder: Path) -> None:
    original = os.open(folder, os.O_RDONLY)
    _cover(folder)
    for source in Path(f"/proc/self/fd/{original}").iterdir():
        target = folder / source.name
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif source.is_dir():
            target.mkdir()
            kernel.mount(source, target, flags=kernel.MS_BIND | kernel.MS_REC)
        elif source.is_file():
            target.touch()
            kernel.mount(source, target, flags=kernel.MS_BIND)
    os.close(original)
