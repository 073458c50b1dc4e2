"""A mock package mirror and git host: a pip index, an npm registry and git's smart HTTP."""

import email
import io
import json
import mimetypes
import tarfile
import zipfile
from functools import partial

from tests.lab import require
from tests.lab.web import Site

PACKAGE = "lab_sample"
CONTENT = "made in the lab\n"


def make_repository(runner, name="sample.git"):
    """A bare repository with one commit, whose `file` holds CONTENT. Anyone may push to it."""
    git = require("git")
    runner.run(
        f"""set -e
        {git} init -q -b main {name}.source && cd {name}.source && cat >file && {git} add file
        {git} -c user.name=Lab -c user.email=lab@example.com commit -qm 'Add a file'
        {git} clone -q --bare -c http.receivepack=true . ../{name}""",
        input=CONTENT,
    ).check_returncode()
    return runner.work / name


class Mirror:
    """Serves the files in `pages`, and repositories. Requests show in `world.seen.requests`."""

    def __init__(self, lab):
        self._world = lab.world
        self.runner = lab.runner()
        self.pages = {}

    def serve(self, address, port, tls=None):
        self._world.serve(address, port, partial(_Handler, self, self._world.seen), tls)

    def add_wheel(self, name=PACKAGE, source=f"CONTENT = {CONTENT!r}\n"):
        """The index is at /simple/. The package is one module."""
        info = f"{name}-1.0.dist-info"
        members = {
            f"{name}.py": source,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }
        wheel = io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as archive:
            for member, text in members.items():
                archive.writestr(member, text)
        path = f"/files/{name}-1.0-py3-none-any.whl"
        self.pages[path] = wheel.getvalue()
        link = f'<!DOCTYPE html><a href="{path}">{name}</a>'
        self.pages[f"/simple/{name.replace('_', '-')}/"] = link.encode()

    def add_npm_package(self, origin, name=PACKAGE):
        """The registry is at /. It names its files in full, so it must know its `origin`."""
        manifest = {"name": name, "version": "1.0.0"}
        members = {
            "package.json": json.dumps(manifest),
            "index.js": f"exports.CONTENT = {json.dumps(CONTENT)}",
        }
        tarball = io.BytesIO()
        with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
            for member, text in members.items():
                entry = tarfile.TarInfo(f"package/{member}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        path = f"/{name}/-/{name}-1.0.0.tgz"
        self.pages[path] = tarball.getvalue()
        versions = {"1.0.0": manifest | {"dist": {"tarball": origin + path}}}
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.pages[f"/{name}"] = json.dumps(document).encode()

    def add_repository(self, name="sample.git"):
        """At /NAME, which ends in .git."""
        return make_repository(self.runner, name)


class _Handler(Site):
    def __init__(self, mirror, *arguments):
        self._mirror = mirror
        super().__init__(*arguments)

    def _respond(self, body):
        path, _, query = self.path.partition("?")
        if ".git/" in path:
            self._run_git(path, query, body)
        elif path in self._mirror.pages:
            kind = mimetypes.guess_type(path)[0] or "text/html"
            self._send(200, self._mirror.pages[path], **{"Content-Type": kind})
        else:
            self._send(404)

    def _run_git(self, path, query, body):
        runner = self._mirror.runner
        request = {
            "GIT_PROJECT_ROOT": str(runner.work),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = runner.run(["git", "http-backend"], input=body, env=request).stdout
        head, _, answer = output.partition(b"\r\n\r\n")
        headers = dict(email.message_from_bytes(head))
        self._send(int(headers.pop("Status", "200").split()[0]), answer, **headers)
