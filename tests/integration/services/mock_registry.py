"""An npm registry and a Python index, each with one package: 1 is old, and 2 is an hour old."""

import hashlib
import io
import json
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta

from netjail.services.pypi import Pypi
from tests.integration.services.mock_api import MockApi

INDEX, FILES, REGISTRY = "index.example.com", "files.example.com", "registry.example.com"
_AGES = {"1.0.0": timedelta(days=30), "2.0.0": timedelta(hours=1)}


class MockRegistry(MockApi):
    def __init__(self, lab) -> None:
        super().__init__(lab, INDEX, FILES, REGISTRY)
        self.pages = {}
        self.answer = lambda call: self.pages.get(url_of(call), (404, {}, b""))

    @property
    def asked(self) -> list[str]:
        return [f"{call.method} {url_of(call)}" for call in self.calls]

    def put(self, url, body, kind="application/octet-stream"):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.pages[url] = 200, {"content-type": kind}, body

    def add_python(self, index=f"{INDEX}/simple", store=f"{FILES}/packages"):
        files = []
        for version, age in _AGES.items():
            name, info = f"sample-{version}-py3-none-any.whl", f"sample-{version}.dist-info"
            metadata = f"Metadata-Version: 2.1\nName: sample\nVersion: {version}\n"
            with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
                archive.writestr("sample.py", f"print('{version}')")
                archive.writestr(f"{info}/METADATA", metadata)
                archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                archive.writestr(f"{info}/RECORD", "")
            self.put(f"{store}/{name}", wheel.getvalue())
            self.put(f"{store}/{name}.metadata", metadata.encode())
            hashes = {"sha256": hashlib.sha256(wheel.getvalue()).hexdigest()}
            entry = {"filename": name, "url": f"https://{store}/{name}", "hashes": hashes}
            files.append(entry | {"upload-time": _date(age), "core-metadata": True})
        page = {"meta": {"api-version": "1.1"}, "name": "sample", "versions": list(_AGES)}
        self.put(f"{index}/sample/", page | {"files": files}, Pypi.page_type)

    def add_npm(self, registry=REGISTRY, store=REGISTRY, name="@lab/sample"):
        versions = {}
        for version in _AGES:
            manifest = {"name": name, "version": version}
            members = {
                "package.json": json.dumps(manifest),
                "bin/pnpm.js": "require('..')",  # where Corepack looks
                "index.js": f"console.log('{version}')",
            }
            with tarfile.open(fileobj=(tarball := io.BytesIO()), mode="w:gz") as archive:
                for member, text in members.items():
                    entry = tarfile.TarInfo(f"package/{member}")
                    entry.size = len(text)
                    archive.addfile(entry, io.BytesIO(text.encode()))
            url = f"{store}/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
            self.put(url, tarball.getvalue())
            versions[version] = manifest | {"dist": {"tarball": f"https://{url}"}}
            self.put(f"{registry}/{name}/{version}", versions[version], "application/json")
        page = {"name": name, "dist-tags": {"latest": "2.0.0"}, "versions": versions}
        times = {version: _date(age) for version, age in _AGES.items()}
        self.put(
            f"{registry}/{name.replace('/', '%2f')}", page | {"time": times}, "application/json"
        )


def url_of(call) -> str:
    return (call.headers.get("host") or call.headers[":authority"]) + call.target.replace(
        "%2F", "%2f"
    )


def _date(age) -> str:
    return f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%S.%fZ}"
