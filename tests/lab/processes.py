"""Running commands in the lab, with a clean environment and by default with no privileges."""

import os
import pwd
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .programs import PATH
from .waiting import TIME_SCALE

TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
)
TIMEOUT = 60

Command = str | Sequence[str | Path]


def arguments(command: Command) -> list[str]:
    """A string is a shell script."""
    return ["sh", "-c", command] if isinstance(command, str) else [str(word) for word in command]


def unprivileged_ids() -> tuple[int, int]:
    if os.getuid() != 0:
        return os.getuid(), os.getgid()
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def finish(
    process: subprocess.Popen, input: str | bytes | None = None, timeout: float = TIMEOUT
) -> subprocess.CompletedProcess:
    stdout, stderr = process.communicate(input, timeout * TIME_SCALE)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


class Runner:
    """Runs commands without netjail, in a work folder that is also their HOME."""

    def __init__(self, work: Path, authority: Path) -> None:
        self.uid, self.gid = unprivileged_ids()
        self.work = work
        os.chown(work, self.uid, self.gid)
        self.environment = {"PATH": PATH, "HOME": str(work), "LANG": "C.UTF-8"}
        self.environment |= dict.fromkeys(TRUST_VARIABLES, str(authority))
        self._processes: list[subprocess.Popen] = []

    def write(self, name: str, content: str | bytes, mode: int = 0o644) -> Path:
        """Make a file in the work folder that belongs to the unprivileged user."""
        path = self.work / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        os.chown(path, self.uid, self.gid)
        return path

    def popen(
        self,
        command: Command,
        *,
        as_root: bool = False,
        env: Mapping[str, str] | None = None,
        **overrides,
    ) -> subprocess.Popen:
        """Like subprocess.Popen, with text pipes. `env` adds to the clean environment."""
        options = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options |= {"cwd": self.work, "text": True, "start_new_session": True}
        if as_root and os.getuid() != 0:
            raise PermissionError("as_root needs a lab started by root; see the `root` fixture")
        if not as_root and os.getuid() == 0:
            options |= {"user": self.uid, "group": self.gid, "extra_groups": []}
        environment = self.environment | dict(env or {})
        process = subprocess.Popen(arguments(command), env=environment, **options | overrides)
        self._processes.append(process)
        return process

    def run(
        self, command: Command, *, input=None, timeout: float = TIMEOUT, **options
    ) -> subprocess.CompletedProcess:
        """Bytes as `input`, or `text=False`, give bytes as output."""
        options.setdefault("text", not isinstance(input, bytes))
        return finish(self.popen(command, **options), input, timeout)

    def close(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()
            for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
                with suppress(BrokenPipeError):
                    pipe.close()
        self._processes.clear()
