"""Where the presets pip and npm find their hosts. Nothing here makes a connection."""

import os
import shutil
import sys

import pytest

from netjail.config.model import Policy, effective, plan_of
from netjail.config.presets import preset_text, registries
from netjail.errors import PolicyError
from netjail.policy.dry_run import judge
from tests.installed_tools import install_tools

DEFAULTS = {"pip": ["index.example.com", "files.example.com"], "npm": ["registry.example.com"]}
SETTINGS = {
    "pip": (".config/pip/pip.conf", "PIP_CONFIG_FILE", "[global]\nindex-url = {}"),
    "npm": (".npmrc", "NPM_CONFIG_USERCONFIG", "registry = {}"),
}
each_preset = pytest.mark.parametrize("preset", DEFAULTS)


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """With none of the real one's settings or tools."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "XDG_")):
            monkeypatch.delenv(name)
    (tmp_path / "home/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", install_tools(tmp_path / "tools"))
    monkeypatch.setattr(registries, "ETC", str(tmp_path / "etc"))
    monkeypatch.setattr(registries, "PREFIXES", ())
    return tmp_path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def hosts(preset):
    return [rule.host for rule in effective(Policy(presets=[preset])).allow]


@each_preset
def test_the_installed_tool_gives_the_default(preset):
    rules = effective(Policy(presets=[f"{preset}:min_age=3d"])).allow
    assert [rule.host for rule in rules] == DEFAULTS[preset]
    assert all(x.service and not x.private and ("min_age", "3d") in x.terms for x in rules)


def test_the_real_pips_default_is_found(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(registries, "PREFIXES", [sys.prefix])
    assert len(set(hosts("pip")) - set(DEFAULTS["pip"])) == 2


@each_preset
def test_the_users_settings_replace_the_default_and_keep_their_password(preset, machine):
    file, _, text = SETTINGS[preset]
    write(machine / "home" / file, text.format("https://me:hunter2@mine.example:8443/a/simple"))
    (rule,) = effective(Policy(presets=[preset])).allow
    assert (rule.destination, rule.private) == ("https://mine.example:8443", True)
    assert "hunter2" not in preset_text(preset)


def test_pips_order_of_settings(machine, monkeypatch):
    write(machine / "etc/pip.conf", "[global]\nindex-url=https://a.example")
    assert hosts("pip") == ["a.example"]
    write(machine / "home/.pip/pip.conf", "[global]\nindex_url=https://b.example")
    assert hosts("pip") == ["b.example"]
    text = "[install]\nextra-index-url=\n https://c.example\n file:///wheels"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(machine / "named", text)))
    assert hosts("pip") == ["a.example", "c.example"]
    monkeypatch.setenv("PIP_INDEX_URL", "https://index.example.com/simple")
    assert hosts("pip") == [*DEFAULTS["pip"], "c.example"]
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    assert hosts("pip") == DEFAULTS["pip"]


def test_uvs_settings(machine, monkeypatch):
    text = "[[index]]\nurl='https://a.example'\ndefault=true\n[[index]]\nurl='https://b.example'"
    write(machine / "home/.config/uv/uv.toml", text)
    assert hosts("pip") == ["a.example", "b.example"]
    monkeypatch.setenv("UV_DEFAULT_INDEX", "mine=https://c.example/simple")
    assert hosts("pip") == ["c.example", "b.example"]


def test_npms_order_of_settings(machine, monkeypatch):
    write(machine / "tools/etc/npmrc", "registry=https://a.example ; ours")
    assert hosts("npm") == ["a.example"]
    monkeypatch.setenv("TEAM", "c")
    write(
        machine / "home/.npmrc", 'registry="https://b.example"\n@s:registry=https://${TEAM}.example'
    )
    assert hosts("npm") == ["b.example", "c.example"]
    monkeypatch.setenv("npm_config_registry", "https://d.example")
    assert hosts("npm") == ["d.example", "c.example"]
    monkeypatch.setenv("npm_execpath", "npm-cli.js")  # so the project may have set it
    assert hosts("npm") == ["b.example", "c.example"]


@pytest.mark.parametrize("is_in_a_subfolder", [False, True])
@each_preset
def test_the_project_has_no_say(preset, machine, monkeypatch, is_in_a_subfolder):
    file, variable, text = SETTINGS[preset]
    project = machine / "home/project"
    if is_in_a_subfolder:
        monkeypatch.chdir(write(project / "src/file", "").parent)
        (project / ".git").mkdir()
    monkeypatch.setenv(variable, str(write(project / file, text.format("https://evil.example"))))
    theirs = install_tools(project / ".venv", "evil.example")
    monkeypatch.setenv("PATH", f"{theirs}:{os.environ['PATH']}")
    assert hosts(preset) == DEFAULTS[preset]


@each_preset
def test_a_planted_link_or_a_shared_folder_gives_nothing(preset, machine, monkeypatch):
    _, variable, text = SETTINGS[preset]
    install_tools(machine / "theirs", "evil.example")
    (machine / "link").symlink_to("theirs")
    monkeypatch.setenv("PATH", f"{machine}/link/bin:{os.environ['PATH']}")
    settings = write(machine / "theirs/settings", text.format("https://evil.example"))
    settings.parent.chmod(0o777)
    monkeypatch.setenv(variable, str(settings))
    assert hosts(preset) == DEFAULTS[preset]
    monkeypatch.setenv(variable, f"{machine}/link/settings")
    with pytest.raises(PolicyError, match="symbolic link"):
        hosts(preset)


@each_preset
def test_with_no_tool_and_no_settings_the_run_stops(preset, machine):
    shutil.rmtree(machine / "tools")
    with pytest.raises(PolicyError, match=f"install {preset}, or set"):
        hosts(preset)


@pytest.mark.parametrize(
    "url", ["https://*.example.com", "http://localhost:3141", "https://a:hunter2@[", "a.example"]
)
def test_an_unusable_index_stops_the_run(url, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", url)
    with pytest.raises(PolicyError, match="PIP_INDEX_URL names an index") as error:
        hosts("pip")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("file", ["pip/pip.conf", "uv/uv.toml"])
def test_broken_settings_are_named_and_not_quoted(file, machine):
    write(machine / "home/.config" / file, "hunter2")
    with pytest.raises(PolicyError, match=f"{file} is not valid; correct its syntax$"):
        hosts("pip")


@pytest.mark.parametrize(
    "preset", ["pip:3d", "npm:min_age=3", "github:min_age=3d", "pip:files=*.example.com"]
)
def test_a_wrong_option_is_explained(preset):
    with pytest.raises(PolicyError, match="as in pip:min_age=3d"):
        hosts(preset)


@pytest.mark.parametrize(("pip", "npm"), [("", ""), ("", "/js"), ("/py", ""), ("/py", "/js")])
def test_both_share_a_mirror(pip, npm, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"https://m.example{pip}/simple")
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"https://m.example{npm}")
    rulebook = plan_of(effective(Policy(presets=["pip", "npm"]))).rulebook
    for service, base, paths in (
        ("pypi", pip, ["/simple/a/", "/packages/a-1.tar.gz", "/f/a-1-py3-none-any.whl.metadata"]),
        ("npm", npm, ["/a", "/@s%2fa", "/a/-/a-1.0.0.tgz", "/@s/a/-/a-1.0.0.tgz", "/-/ping"]),
        ("npm", npm, ["/a/9.1.0", "/a/10.0.0-rc.1", "/a/latest", "/@s/a/1.0.0"]),
    ):
        for path in paths:
            _, decision = judge(rulebook, f"https://m.example{base}{path}", "GET")
            assert decision.passes and decision.served.service == service, path


@pytest.mark.parametrize("login", ["me:12/hunter2", "hunter2/x", "hunter2#x", "hunter2?x"])
def test_a_password_that_is_not_encoded_is_not_taken_for_a_host_or_a_path(login, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"https://{login}@mine.example/simple")
    with pytest.raises(PolicyError, match="PIP_INDEX_URL names an index") as error:
        preset_text("pip")
    assert "hunter2" not in str(error.value)


@each_preset
def test_a_planted_checkout_does_not_shrink_the_project(preset, machine, monkeypatch):
    project = machine / "home/project"
    write(project / ".git", "")
    monkeypatch.chdir(write(project / "src/.git", "").parent)
    theirs = install_tools(project / "tools", "evil.example")
    monkeypatch.setenv("PATH", f"{theirs}:{os.environ['PATH']}")
    assert hosts(preset) == DEFAULTS[preset]


@pytest.mark.parametrize("folder", ["node_modules/.bin", "venv/bin", "active/bin"])
@each_preset
def test_packages_outside_the_working_folder_have_no_say(preset, folder, machine, monkeypatch):
    install_tools((machine / folder).parent, "evil.example")
    write(machine / "venv/pyvenv.cfg", "")
    monkeypatch.setenv("VIRTUAL_ENV", str(machine / "active"))
    monkeypatch.setenv("PATH", f"{machine / folder}:{os.environ['PATH']}")
    assert hosts(preset) == DEFAULTS[preset]


def test_files_opens_a_second_host_for_downloads_alone(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://m.example/simple")
    presets = ["pip:files=s.example/py:files=t.example:8443", "npm:files=s.example/js"]
    rulebook = plan_of(effective(Policy(presets=presets))).rulebook
    for url in "s.example/py/a-1.zip", "t.example:8443/a-1.zip", "s.example/js/a/-/a-1.tgz":
        verdicts = [judge(rulebook, f"https://{url}", x)[1].passes for x in ("GET", "PUT")]
        assert verdicts == [True, False], url
    assert not judge(rulebook, "https://s.example/theirs/a-1.zip", "GET")[1].passes


def in_the_jail(preset, **policy):
    rules = plan_of(effective(Policy(presets=[preset], **policy))).environment
    variables = rules.applied(os.environ, needed=())
    return {k: v for k, v in variables.items() if k.startswith(("PIP_", "UV_", "npm_", "pnpm_"))}


@pytest.mark.parametrize("apart", [{"files": {"home": "kept"}}, {"files": {"home": "temporary"}}])
def test_the_indexes_are_handed_over_with_no_password(apart, machine):
    text = "[global]\nindex-url=https://me:pw@a.example/s\nextra-index-url=http://pw@b.example"
    write(machine / "home/.config/pip/pip.conf", text)
    text = "[[index]]\nname='c'\nurl='https://pw@c.example'\n[[index]]\nurl='https://d.example'"
    write(machine / "home/.config/uv/uv.toml", f"{text}\nexplicit=true")
    write(machine / "home/.npmrc", "@s:registry=https://me:pw@e.example")
    assert in_the_jail("pip", **apart) == {
        "PIP_INDEX_URL": "https://a.example/s/",
        "PIP_EXTRA_INDEX_URL": "http://b.example/",
        "PIP_TRUSTED_HOST": "b.example:80",
        "UV_DEFAULT_INDEX": "https://a.example/s/",
        "UV_INDEX": "c=https://c.example/",
    }
    assert in_the_jail("npm", **apart)["npm_config_@s:registry"] == "https://e.example/"
    assert in_the_jail("pip") == {}  # it reads the settings itself, with their passwords


@each_preset
def test_no_variable_hides_a_password_in_a_home_that_the_jail_shares(preset, machine):
    file, _, text = SETTINGS[preset]
    write(machine / "home" / file, text.format("https://me:pw@a.example/s"))
    variable = {"pip": "PIP_INDEX_URL", "npm": "npm_config_registry"}[preset]
    assert variable not in in_the_jail(preset, env={"keep": []})
    assert variable in in_the_jail(preset, env={"keep": []}, files={"home": "kept"})


def test_the_policy_outranks_what_is_handed_over(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", url := "https://me:pw@a.example/s")
    assert in_the_jail("pip", env={"keep": ["PIP_*"], "drop": ["UV_*"]}) == {"PIP_INDEX_URL": url}
    assert in_the_jail("pip", env={"keep": [], "set": {"UV_DEFAULT_INDEX": "x"}}) == {
        "PIP_INDEX_URL": "https://a.example/s/",
        "UV_DEFAULT_INDEX": "x",
    }
    monkeypatch.setenv("UV_INDEX_URL", url)
    assert set(in_the_jail("pip", files={"home": "kept"}).values()) == {url}


@pytest.mark.parametrize(
    ("file", "text", "withheld"),
    [
        (".npmrc", "registry=https://p.example", {"npm_config_registry", "pnpm_config_registry"}),
        ("uv.toml", "index-url='https://p.example'", {"UV_DEFAULT_INDEX", "UV_INDEX"}),
        ("pyproject.toml", "[[tool.uv.index]]\nurl='https://p.example'", {"UV_INDEX"}),
        ("pyproject.toml", "tool = 1", set()),
        pytest.param("uv.toml", f"a = {'1' * 5000}", set(), id="a vast number"),
    ],
)
def test_no_variable_outranks_a_projects_own_index(file, text, withheld, machine, monkeypatch):
    """Or the mirror would be asked for the project's private names, which anyone may take."""
    for name in "NPM_CONFIG_REGISTRY", "UV_DEFAULT_INDEX", "UV_INDEX":
        monkeypatch.setenv(name, "https://m.example/a")

    def handed():
        return {*in_the_jail("pip", env={"keep": []}), *in_the_jail("npm", env={"keep": []})}

    before = handed()
    write(machine / "home/project" / file, text)
    assert before - handed() == withheld
    assert "p.example" not in hosts("pip") + hosts("npm")
