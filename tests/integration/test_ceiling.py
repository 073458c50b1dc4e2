"""A policy that a pull request can edit, under a ceiling that it cannot."""

import os
import struct
from functools import partial

import pytest

from tests.integration.commands import curl, one_after_another
from tests.integration.inspection.test_secrets import KEY, Echo
from tests.integration.test_budgets import Sink
from tests.lab import EVIL, GREETING, NETJAIL, PRIVATE, PYTHON, SPARE, WEB, read_log

API, WWW = "api.example.com", "www.example.com"
CEILING = 'allow: ["*.example.com"]\n'
WITH_KEY = CEILING + 'secrets: {KEY: {hosts: ["*.example.com"], require: true}}\n'
SEND_KEY = 'curl -s -H "Authorization: Bearer $KEY"'


@pytest.fixture
def under(direct):
    return lambda ceiling=CEILING: ["--ceiling", direct.write("ceiling.yaml", ceiling)]


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("evil.example", curl("https://evil.example/")),
        ("*", curl("--resolve", f"evil.example:443:{EVIL.v4}", "https://evil.example/")),
        (EVIL.v4, curl(f"http://{EVIL.v4}/")),
    ],
    ids=["name", "wildcard", "address"],
)
def test_what_only_the_policy_allows_is_refused(assert_blocked, jail, world, under, rule, command):
    assert jail.run(command, allow=[rule]).returncode == 0
    world.seen.clear()
    done = assert_blocked(command, because={"reason": "ceiling"}, allow=[rule], options=under())
    assert "ask whoever sets the ceiling" in done.stderr


def test_the_policy_narrows_the_ceiling(jail, world, under):
    done = jail.run(curl(f"https://{API}/", f"https://{WWW}/"), allow=[API], options=under())
    assert done.stdout == GREETING
    assert done.refusals(host=WWW, reason="not-allowed")
    assert WWW not in world.seen.names
    assert done.events[0].ceiling_hash.startswith("sha256:")


def test_a_policy_cannot_open_a_private_address(assert_blocked, under):
    policy = "allow: [{host: internal.example.com, private: true}]\nfake_ip_ranges: [10.0.0.0/8]"
    assert_blocked(
        curl("https://internal.example.com/"),
        because={"reason": "ceiling", "detail": "private"},
        spares=PRIVATE,
        policy=policy,
        options=under(),
    )


@pytest.mark.parametrize("rule", [API, f"tcp://{API}:443"])
def test_the_ceilings_methods_hold_under_a_plain_rule(jail, world, under, rule):
    script = one_after_another(curl(f"https://{API}/"), curl("-d", "x", f"https://{API}/"))
    done = jail.run(
        script, allow=[rule], options=under(f"allow: [{{host: {API}, methods: [GET]}}]")
    )
    assert [request.method for request in world.seen.requests] == ["GET"]
    assert done.refusals(method="POST", reason="ceiling")


def test_the_ceilings_budget_holds(jail, under):
    ceiling = under('allow: [{host: "*.example.com", max_upload: 50KB}]')
    upload = curl("--data-binary", "@-", f"https://{API}/")
    done = jail.run(upload, allow=[API], options=ceiling, input="x" * 200_000)
    assert done.refusals(reason="budget")
    assert sum(event.sent for event in done.select(event="close")) <= 50_000


def test_the_server_gets_no_byte_past_the_ceilings_budget(jail, world, under):
    sink, host = Sink(world), f"{SPARE.v4}:9000"
    ceiling = under(f'allow: [{{host: "{host}", max_upload: 1KB}}]')
    jail.run(["socat", "-", f"TCP:{host}"], allow=[host], options=ceiling, input="x" * 5000)
    assert sink.total() == 1000


@pytest.mark.parametrize(
    ("policy", "flags", "named"),
    [
        ("mode: audit", [], "audit mode"),
        ("", ["--publish", "3000"], "publishing 3000"),
        ("files: {write: ['~/..']}", [], 'write "~/.."'),
        ("", ["--ceiling", "/dev/null"], "--ceiling is given more than once"),
    ],
)
def test_asking_for_more_stops_the_run(jail, work, under, policy, flags, named):
    options = [*under("files: {write: [.]}"), *flags]
    done = jail.run(["touch", "ran"], policy=policy, options=options)
    assert (done.returncode, (work / "ran").exists()) == (125, False)
    assert named in done.stderr


def test_a_missing_ceiling_stops_the_run(jail):
    assert jail.run(["true"], options=["--ceiling", ""]).returncode == 125


def test_a_change_at_run_time_must_pass_it_too(jail, world, under):
    started = jail.start(options=under())
    for words in ("allow", started.id, "evil.example"), ("publish", started.id, "0:3000"):
        refused = jail.netjail(*words)
        assert refused.returncode == 125
        assert "does not allow" in refused.stderr
    assert jail.netjail("allow", started.id, API).returncode == 0
    assert started.run(curl(f"https://{API}/", "https://evil.example/")).stdout == GREETING
    assert not world.seen.reached(*EVIL)
    assert [event.action for event in read_log(started.log) if event.event == "change"] == ["allow"]


def test_the_ceilings_files_hold_and_it_cannot_be_rewritten(jail, direct, work, under):
    direct.run("mkdir out kept private && echo hunter2 >private/key").check_returncode()
    ceiling = "files: {write: [.], read_only: [kept], hide: [private]}"
    script = "cat private/key; touch out/a kept/a a; echo >ceiling.yaml"
    for policy, made in ("files: {write: [out], read_only: [private/key]}", 1), ("", 2):
        done = jail.run(script, policy=policy, options=under(ceiling))
        assert "hunter2" not in done.stdout
        assert [(work / x).exists() for x in ("out/a", "a", "kept/a")] == [True, made == 2, False]
        assert (work / "ceiling.yaml").read_text() == ceiling


def test_the_mounts_hold_the_ceiling_even_if_the_supervisor_misjudges(jail, direct, work, under):
    misjudging = """
from netjail.cli import main
from netjail.host.files import ceiling
ceiling._Ceiling._access_at = lambda self, path: ceiling.Access.WRITE
main()
"""
    direct.run("mkdir out").check_returncode()
    netjail = [PYTHON, "-P", "-c", misjudging]
    options = {"policy": "files: {write: [.]}", "options": under("files: {write: [out]}")}
    assert jail.run(["true"], **options).returncode == 125
    done = jail.run("touch out/a a", netjail=netjail, **options)
    assert [(work / x).exists() for x in ("out/a", "a")] == [True, False], done.stderr


def test_a_path_through_a_hidden_file_does_not_reveal_it(jail, direct, under):
    direct.run("mkdir private && echo hunter2 >private/key").check_returncode()
    options = under("files: {hide: [private]}")
    policy = "files: {read_only: [private/key/x]}"
    done = jail.run("cat private/key; true", policy=policy, options=options)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.usefixtures("root")
def test_root_makes_no_folder_for_a_user_who_could_not_make_it(jail, work, under):
    (work / "roots").mkdir(0o755)
    options = {"options": [*under(), "--user", "nobody"], "as_root": True}
    done = jail.run(["true"], policy="files: {write: [roots/unit.d/]}", **options)
    assert (done.returncode, (work / "roots/unit.d").exists()) == (125, False)
    assert jail.run(["touch", "out/a"], policy="files: {write: [out/]}", **options).returncode == 0


@pytest.mark.usefixtures("root")
def test_a_policy_brings_nothing_of_the_hosts_run_into_sight(jail, direct, under):
    script = "mkdir -p /run/app/d && echo hunter2 >/run/app/d/key && chmod -R a+rX /run/app"
    direct.run(script, as_root=True).check_returncode()
    read = partial(jail.run, "cat /run/app/d/key; true", policy="files: {read_only: [/run/app/d]}")
    assert read().stdout == "hunter2\n"
    direct.run("ln -s /run/app bin").check_returncode()
    done = read(options=under(), env={"PATH": "bin:/usr/bin:/bin"})  # a jail keeps no relative one
    direct.run("rm -r /run/app", as_root=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.usefixtures("root")
def test_what_every_jail_sees_of_run_can_be_listed_but_is_not_made(jail, direct, under):
    options = {"policy": "files: {write: [/run/media/disk/]}", "options": under(), "as_root": True}
    write = partial(jail.run, ["touch", "/run/media/disk/a"], **options)
    assert write().returncode == 125
    direct.run("mkdir /run/media", as_root=True).check_returncode()
    done = write()
    direct.run("rm /run/media/disk/a && rm -r /run/media", as_root=True).check_returncode()
    assert done.returncode == 0


@pytest.mark.usefixtures("root")
def test_credentials_that_the_jail_is_not_told_of_stay_out_of_sight(direct):
    script = "mkdir -p /run/unit/d && echo hunter2 >/run/unit/d/key && chmod -R a+rX /run/unit"
    direct.run(script, as_root=True).check_returncode()
    program = """
import netjail
policy, read = netjail.Policy(files={"read_only": ["/run/unit/d"]}), ["cat", "/run/unit/d/key"]
for env in None, {"PATH": "/usr/bin:/bin"}:
    done = netjail.run(read, policy=policy, ceiling=netjail.Policy(), env=env)
    print(done.returncode, flush=True)
"""
    done = direct.run([PYTHON, "-P", "-c", program], env={"CREDENTIALS_DIRECTORY": "/run/unit/d"})
    direct.run("rm -r /run/unit", as_root=True)
    assert done.stdout == "hunter2\n0\n1\n", done.stderr


def set_acl(folder, for_nobody, for_others):
    owner, user, group, mask, others = 0x01, 0x02, 0x04, 0x10, 0x20
    rights = {owner: 7, user: for_nobody, group: for_others, mask: 5, others: for_others}
    entries = (struct.pack("<HHI", tag, each, 65534) for tag, each in rights.items())
    os.setxattr(folder, "system.posix_acl_access", struct.pack("<I", 2) + b"".join(entries))


@pytest.mark.usefixtures("root")
@pytest.mark.parametrize(("rights", "seen"), [((5, 0), "hunter2"), ((0, 5), "")])
def test_an_acl_decides_whether_the_user_gets_to_a_folder(jail, work, under, rights, seen):
    (work / "homes/one/notes").mkdir(parents=True)
    (work / "homes/one/notes/key").write_text("hunter2")
    set_acl(work / "homes/one", *rights)
    policy = "files: {hide: [homes], read_only: [homes/one/notes]}"
    options = {"policy": policy, "options": ["--user", "nobody", *under()], "as_root": True}
    done = jail.run("cat homes/one/notes/key; true", **options)
    assert (done.returncode, done.stdout) == (0, seen), done.stderr


@pytest.mark.usefixtures("root")
def test_hiding_a_parent_does_not_open_a_folder_that_is_closed_to_the_user(jail, work, under):
    (work / "homes/closed/notes").mkdir(parents=True)
    (work / "homes/closed/notes/key").write_text("hunter2")
    (work / "homes/closed").chmod(0o700)
    policy = "files: {hide: [homes], read_only: [homes/closed/notes]}"
    read = partial(jail.run, "cat homes/closed/notes/key; true", policy=policy, as_root=True)
    assert read(options=["--user", "nobody"]).stdout == "hunter2"
    done = read(options=["--user", "nobody", *under()])
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    inside = under("files: {read_only: [homes/closed/notes/key]}")
    done = read(options=["--user", "nobody", *inside])
    assert (done.stdout, "key: No such file" in done.stderr) == ("", True)


@pytest.fixture
def in_a_closed_checkout(root, jail, direct, work, under):
    """As in /root/repo, with --user."""
    direct.run("mkdir -p closed/repo/app; echo hunter2 > closed/repo/.env").check_returncode()
    os.chown(work / "closed", 0, 0)
    (work / "closed").chmod(0o700)
    options = ["--user", "nobody", *under()]
    return partial(jail.run, options=options, as_root=True, cwd=work / "closed/repo/app")


def test_the_user_cannot_climb_to_what_the_policy_hides_there(in_a_closed_checkout):
    done = in_a_closed_checkout("cat ../.env; touch new", policy="files: {hide: [../.env]}")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "are not sought" in done.stderr


def test_nor_write_in_a_working_folder_that_it_makes_read_only(in_a_closed_checkout):
    done = in_a_closed_checkout("touch new", policy="files: {read_only: [..]}")
    assert (done.returncode, "Read-only file system" in done.stderr) == (1, True), done.stderr


def after_mounting(direct, mount, *words, **options):
    script = f'mount --bind {mount} && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", NETJAIL, "run", *words]
    return direct.run(command, as_root=True, **options)


@pytest.mark.usefixtures("root")
def test_a_second_mount_of_the_root_cannot_be_hidden(direct):
    direct.run("mkdir second").check_returncode()
    done = after_mounting(direct, "-o ro / second", "--hide", "second", "--", "true")
    assert (done.returncode, "second mount of /;" in done.stderr) == (125, True), done.stderr


@pytest.mark.usefixtures("root")
def test_a_missing_folder_is_protected_at_its_second_mount(direct, work, under):
    direct.run("mkdir first second").check_returncode()
    words = [*under("files: {read_only: [first/hooks/]}"), "--write", "second/hooks/"]
    done = after_mounting(direct, "first second", *words, "--", "touch", "second/hooks/new")
    assert ("does not allow" in done.stderr, (work / "first/hooks/new").exists()) == (True, False)


@pytest.mark.usefixtures("root")
def test_home_is_not_kept_in_sight_at_the_second_mount_of_a_hidden_folder(direct, under):
    script = "mkdir -p /tmp/first/home /tmp/second && echo hunter2 >/tmp/first/home/key"
    direct.run(script).check_returncode()
    words = [*under("files: {hide: [/tmp/first]}"), "--write", ".", "--", "sh", "-c", "cat ~/key"]
    done = after_mounting(
        direct, "/tmp/first /tmp/second", *words, env={"HOME": "/tmp/second/home"}
    )
    direct.run("rm -r /tmp/first /tmp/second")
    assert (done.stdout, "key: No such file" in done.stderr) == ("", True)


@pytest.mark.usefixtures("root")
def test_a_missing_shell_is_named(direct, under):
    words = [*under(), "--user", "nobody", "--write", "out/", "--", "true"]
    done = after_mounting(direct, "/dev/null /bin/sh", *words)
    assert (done.returncode, "needs /bin/sh" in done.stderr) == (125, True)


def test_hiding_netjail_does_not_free_the_link_that_starts_it(direct, work, under):
    direct.run(["ln", "-s", NETJAIL, "netjail"]).check_returncode()
    words = [work / "netjail", "run", *under("files: {write: [.]}"), "--hide", NETJAIL]
    done = direct.run([*words, "--", "rm", "netjail"])
    assert (done.returncode, (work / "netjail").is_symlink()) == (1, True), done.stderr


def test_nothing_is_saved_to_a_policy_that_is_the_ceiling(jail, direct, work, under):
    ceiling = CEILING + "mode: audit\n"
    options = under(ceiling)
    direct.run("ln -s ceiling.yaml egress.yaml").check_returncode()
    started = jail.start(policy=work / "egress.yaml", options=options, cwd="/")
    saved = jail.netjail("allow", "--save", started.id, f"{API}:*")
    learn = ["learn", *options, "--output", work / "egress.yaml", "--", *curl("evil.example")]
    learnt = jail.netjail(*learn, cwd="/")
    for done in saved, learnt:
        assert (done.returncode, "part of the ceiling" in done.stderr) == (125, True)
    assert (work / "ceiling.yaml").read_text() == ceiling


def test_learn_stays_under_the_ceiling(jail, world, work, under):
    fetch = curl(f"https://{API}/", "https://evil.example/")
    ceiling = under("{mode: audit, deny: [evil.example]}")
    jail.netjail("learn", *ceiling, "--output", "learnt.yaml", "--", *fetch)
    assert API in (work / "learnt.yaml").read_text()
    assert not world.seen.reached(*EVIL)


def test_only_the_file_that_holds_the_proxys_password_is_hidden(jail, under):
    ceiling = under(f"proxy: http://me:hunter2@{SPARE.v4}:3128")
    done = jail.run("cat *.yaml", policy=f"allow: [{API}]", options=ceiling)
    assert (API in done.stdout, "hunter2" in done.stdout) == (True, False)


def test_leaving_a_secret_out_does_not_reveal_it(jail, world, under):
    script = f"echo $KEY; {SEND_KEY} https://{API}/"
    done = jail.run(script, allow=[API], options=under(WITH_KEY), env={"KEY": KEY})
    assert GREETING in done.stdout
    assert KEY not in done.stdout
    assert [x.headers["Authorization"] for x in world.seen.requests] == [f"Bearer {KEY}"]


def test_a_secrets_file_that_is_also_read_only_keeps_its_placeholder(jail, direct, under):
    direct.write("settings", f"token={KEY}\n")
    policy = CEILING + f"secrets: {{KEY: {{hosts: [{API}], also_in: [settings]}}}}\n"
    policy += "files: {read_only: [settings]}"
    done = jail.run(["cat", "settings"], policy=policy, options=under(policy), env={"KEY": KEY})
    assert done.stdout.startswith("token=netjail_"), done.stderr


def test_where_a_narrowed_secret_is_not_sent_it_is_still_guarded(lab, jail, world, under):
    class Stores(Echo):
        def _respond(self, body):
            self._send(200, KEY.encode())

    spare = "spare.example.com"
    world.dns.set(spare, SPARE.v4)
    world.serve(SPARE.v4, 443, partial(Stores, world.seen), lab.ca.server_context(spare))
    script = f"{SEND_KEY} https://{API}/ https://{spare}/; curl -su me:mine https://{spare}/"
    policy = CEILING + f"secrets: {{KEY: {{hosts: [{API}]}}}}"
    done = jail.run(script, policy=policy, options=under(WITH_KEY), env={"KEY": KEY})
    sent = [(x.address in WEB, KEY in x.headers["Authorization"]) for x in world.seen.requests]
    assert sent == [(True, True), (False, False)]
    assert KEY not in done.stdout
    assert done.refusals(host=spare, reason="other-credentials")


def test_a_secret_that_only_the_ceiling_lists_may_be_unset(jail, world, under):
    started = jail.start(allow=[API], options=under(WITH_KEY))
    script = f"echo ${{KEY-unset}}; curl -s https://{API}/; curl -su me:mine https://{API}/"
    assert started.run(script).stdout.startswith(f"unset\n{GREETING}netjail: blocked")
    assert len(world.seen.requests) == 1
    assert started.run("echo $KEY", env={"KEY": KEY}).stdout.startswith("netjail_")


def test_check_judges_under_the_ceiling(direct, under):
    rules = "--allow", API, "--allow", "evil.example"
    done = direct.run([NETJAIL, "check", *under(), *rules, API, "evil.example"])
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["allow", "block"]
    assert done.stderr.count("reaches beyond the ceiling") == done.returncode == 1
    writing = direct.run([NETJAIL, "check", *under("files: {write: [.]}"), "--write", "/var"])
    assert (writing.returncode, "does not allow" in writing.stderr) == (125, True)


def test_from_python(direct, world, under):
    program = f"""
import netjail, pytest
wide, fetch = netjail.Policy(allow=["*"]), ["curl", "-s", "https://{API}", "https://evil.example"]
for policy in wide, "wide.yaml":
    for ceiling in "ceiling.yaml", netjail.Policy.load("ceiling.yaml"):
        with netjail.Jail(policy=policy, ceiling=ceiling) as jail:
            results = [jail.run(fetch), netjail.run(fetch, policy=policy, ceiling=ceiling)]
        assert [x.reason for done in results for x in done.blocked] == ["ceiling"] * 2
pytest.raises(netjail.PolicyError, netjail.run, ["true"], ceiling=netjail.Policy(), on_ask=bool)
"""
    under()
    direct.write("wide.yaml", 'allow: ["*"]')
    done = direct.run([PYTHON, "-P", "-c", program], timeout=200)
    assert (done.returncode, done.stdout) == (0, GREETING * 8), done.stderr
    assert not world.seen.reached(*EVIL)
