"""Real npm, pip and uv, against mock registries."""

import os

import pytest

from tests.installed_tools import install_tools
from tests.integration.services.mock_registry import FILES, INDEX, REGISTRY, MockRegistry
from tests.lab import PYTHON, require

UV = f"{os.path.dirname(PYTHON)}/uv --no-cache"
SIMPLE = f"https://{INDEX}/simple/"
PIP = f"{PYTHON} -m pip install -q --no-cache-dir --disable-pip-version-check --retries 0 -t lib"
INSTALLERS = {"pip": PIP, "uv": f"{UV} pip install -q --python {PYTHON} --target lib"}
NPM = "npm --no-update-notifier --fetch-retries 0 --cache $(mktemp -dp .)"
RUN_PYTHON, RUN_NODE = f"{PYTHON} lib/sample.py", "node node_modules/@lab/sample"


@pytest.fixture
def registry(lab, world):
    return MockRegistry(lab)


@pytest.fixture
def place(direct, work):
    """A project, and tools whose defaults are the lab's. None of the machine's settings count."""
    require("npm")
    direct.run("mkdir project && touch uv.toml npmrc").check_returncode()
    direct.write("project/package.json", '{"name": "mine", "version": "1.0.0"}')
    env = {
        "PATH": f"{install_tools(work / 'tools')}:{direct.environment['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "UV_CONFIG_FILE": f"{work}/uv.toml",
        "NPM_CONFIG_GLOBALCONFIG": f"{work}/npmrc",
    }
    return {"cwd": work / "project", "env": env}


def young_files(registry):
    return [x for x in registry.asked if "2.0.0" in x]


@pytest.mark.parametrize(("preset", "version"), [("pip", "2.0.0"), ("pip:min_age=3d", "1.0.0")])
@pytest.mark.parametrize("tool", INSTALLERS)
def test_python_installs_from_a_second_host(jail, registry, place, tool, preset, version):
    registry.add_python()
    script = f"{INSTALLERS[tool]} -i {SIMPLE} sample && {RUN_PYTHON}"
    done = jail.run(script, policy=f"presets: ['{preset}']", **place)
    assert (done.stdout, done.blocked) == (f"{version}\n", []), done.stderr
    assert done.select(service="pypi", action=f"download sample-{version}-py3-none-any.whl")
    assert bool(young_files(registry)) == (version == "2.0.0")


@pytest.mark.parametrize(("preset", "version"), [("npm", "2.0.0"), ("npm:min_age=3d", "1.0.0")])
def test_npm_installs(jail, registry, place, preset, version):
    registry.add_npm()
    script = f"{NPM} install --registry https://{REGISTRY} @lab/sample@latest >&2 && {RUN_NODE}"
    done = jail.run(script, policy=f"presets: ['{preset}']", **place)
    assert (done.stdout, done.blocked) == (f"{version}\n", []), done.stderr
    assert bool(young_files(registry)) == (version == "2.0.0")


@pytest.mark.parametrize("version", ["1.0.0", "2.0.0"])
@pytest.mark.parametrize("tool", ["pip", "uv", "npm", "npm-second-host"])
def test_a_lock_file_gets_only_what_is_old_enough(jail, direct, registry, place, tool, version):
    registry.add_python()
    registry.add_npm(store=FILES if tool == "npm-second-host" else REGISTRY)
    policy, lock = "presets: ['pip:min_age=3d', 'npm:min_age=3d']", "true"
    if tool == "pip":
        install = f"{PIP} --no-index https://{FILES}/packages/sample-{version}-py3-none-any.whl"
    elif tool == "uv":
        text = f"[project]\nname='mine'\nversion='1'\ndependencies=['sample=={version}']"
        direct.write("project/pyproject.toml", text)
        lock = f"{UV} lock --python {PYTHON} --default-index {SIMPLE}"
        install = f"{UV} sync --python {PYTHON} --frozen"
    else:
        npm = f"{NPM} --no-audit --registry https://{REGISTRY}"
        lock, install = f"{npm} install --package-lock-only @lab/sample@{version}", f"{npm} ci"
    if tool == "npm-second-host":
        rule = f"{{host: {FILES}, service: npm, min_age: 3d, index: 'https://{REGISTRY}'}}"
        policy = f"presets: [npm]\nallow: [{rule}]"
    locked = direct.run(lock, **place)
    assert locked.returncode == 0, locked.stderr
    registry.calls.clear()
    done = jail.run(install, policy=policy, **place)
    is_young = version == "2.0.0"
    assert (done.returncode != 0) == bool(done.refusals(reason="service")) == is_young, done.stderr
    assert ("younger than min_age" in done.stderr) == is_young
    assert not young_files(registry)


def test_a_download_follows_a_redirect_to_a_store(jail, registry, place):
    registry.add_python(store=f"{INDEX}/packages")
    wheel = f"{INDEX}/packages/sample-1.0.0-py3-none-any.whl"
    registry.pages[f"{FILES}/blob?key=1"] = registry.pages[wheel]
    registry.pages[wheel] = 302, {"location": f"https://{FILES}/blob?key=1"}, b""
    script = f"{PIP} -i {SIMPLE} sample && {RUN_PYTHON} && curl -so out https://{FILES}/blob?key=2"
    done = jail.run(script, policy="presets: ['pip:min_age=3d']", **place)
    assert (done.stdout, done.refusals(reason="service")) == ("1.0.0\n", 1), done.stderr
    assert registry.asked[-1] == f"GET {FILES}/blob?key=1"


def test_the_users_mirror_serves_both(jail, direct, registry, place):
    registry.add_python(f"{INDEX}/py/simple", f"{INDEX}/py/packages")
    registry.add_npm(INDEX, INDEX)
    direct.write(".npmrc", f"registry=https://{INDEX}/")
    place["env"]["PIP_INDEX_URL"] = f"https://{INDEX}/py/simple"
    script = f"{PIP} sample && {RUN_PYTHON} && {NPM} install @lab/sample >&2 && {RUN_NODE}"
    done = jail.run(script, policy="presets: ['pip:min_age=3d', npm]", **place)
    assert (done.stdout, done.blocked) == ("1.0.0\n2.0.0\n", []), done.stderr


APART = "files: {home: temporary, write: [.]}\nenv: {keep: []}\n"


@pytest.mark.parametrize("tool", [*INSTALLERS, "npm"])
def test_a_jail_with_its_own_home_gets_the_mirror_and_its_second_host(
    jail, direct, registry, place, tool
):
    """Each mirror is on a host that is not its tool's default."""
    registry.add_python(f"{REGISTRY}/py/simple", f"{FILES}/py")
    registry.add_npm(f"{INDEX}/js", f"{FILES}/js")
    direct.write(".npmrc", f"registry=https://me:hunter2@{INDEX}/js/")
    place["env"]["PIP_INDEX_URL"] = f"https://me:hunter2@{REGISTRY}/py/simple"
    preset = "npm" if tool == "npm" else "pip"
    if tool == "npm":
        script = f"{NPM} --globalconfig none install @lab/sample >&2 && {RUN_NODE}"
    else:
        uv = "UV_NO_CONFIG=1 UV_HTTP_RETRIES=0 PIP_CONFIG_FILE=/dev/null"
        script = f"{uv} {INSTALLERS[tool]} sample && {RUN_PYTHON}"
    script = f"env | grep hunter2; {script}"
    done = jail.run(script, policy=f"{APART}presets: [{preset}]", **place)
    assert done.returncode and f"add the preset {preset}:files={FILES}" in done.stderr
    assert not [x for x in registry.asked if FILES in x]
    presets = f"presets: ['{preset}:min_age=3d', '{preset}:files={FILES}']"
    done = jail.run(script, policy=APART + presets, **place)
    assert (done.stdout, done.blocked) == ("1.0.0\n", []), done.stderr


@pytest.mark.parametrize(
    ("preset", "version", "works"),
    [("npm", "2.0.0", True), ("npm:min_age=3d", "1.0.0", True), ("npm:min_age=3d", "2.0.0", False)],
)
def test_corepack_gets_a_package_manager(jail, registry, place, preset, version, works):
    require("corepack")
    registry.add_npm(name="pnpm")
    place["env"] |= {"COREPACK_NPM_REGISTRY": f"https://{REGISTRY}", "COREPACK_INTEGRITY_KEYS": "0"}
    script = f"COREPACK_HOME=$PWD/corepack corepack pnpm@{version}"
    done = jail.run(script, policy=f"presets: ['{preset}']", **place)
    assert (done.stdout == f"{version}\n", done.blocked == []) == (works, works), done.stderr
    assert works or not young_files(registry)


def test_nothing_is_published(jail, direct, registry, place, work):
    registry.add_python()
    wheel = "sample-1.0.0-py3-none-any.whl"
    (work / "project" / wheel).write_bytes(registry.pages[f"{FILES}/packages/{wheel}"][2])
    direct.write(".npmrc", f"registry=https://{REGISTRY}/\n//{REGISTRY}/:_authToken=made-up")
    script = f"""{NPM} publish 2>&1
        {UV} publish --publish-url https://{INDEX}/legacy/ --token made-up {wheel}"""
    direct.run(script, **place)
    writes = {f"PUT {REGISTRY}/mine", f"POST {INDEX}/legacy/"}
    assert writes <= set(registry.asked)
    registry.calls.clear()
    policy = f"allow: [{{host: {REGISTRY}, service: npm}}, {{host: {INDEX}, service: pypi}}]"
    done = jail.run(script, policy=policy, **place)
    assert done.refusals(service="npm", action="PUT") and done.refusals(service="pypi")
    assert "only downloads are open" in done.stdout
    assert {call.method for call in registry.calls} <= {"GET"}


def test_the_real_npms_default_is_found(jail, place):
    del place["env"]["PATH"]
    assert '"service": "npm"' in jail.netjail("presets", "npm", **place).stdout
