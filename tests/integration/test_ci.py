"""scripts/ci-wrap, and the action's own steps under a stand-in for GitHub's runner."""

import json
import re
import shutil
import signal
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.integration.github_runner import ACTION, INSTALL, GitHubRunner
from tests.lab import EVIL, GREETING, NETJAIL, PYTHON, REPOSITORY, require, wait_until

CI_WRAP = REPOSITORY / "scripts/ci-wrap"
ACTIONLINT = REPOSITORY / ".cache/actionlint/bin/actionlint"
CALL_HOME = "curl -fsS https://evil.example/"
# It makes the file itself, because bash drops a SIGINT that comes while it waits for `touch`.
SLEEPER = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
open(sys.argv[1], "w").close()
time.sleep(600)
"""
ANNOTATION = "::error title=netjail::blocked evil.example (dns, not-allowed, "
ASK_FOR_LABELS = """
import sys, dns.message, dns.name, dns.query, dns.resolver
for label in sys.argv[1:]:
    question = dns.message.make_query(dns.name.Name([label.encode(), b"example", b""]), "A")
    dns.query.udp(question, dns.resolver.Resolver().nameservers[0], timeout=20)
"""


@pytest.fixture
def github(direct):
    require("curl")
    runner = GitHubRunner(direct)
    yield runner
    if "NETJAIL_JAIL" in runner.variables:
        direct.run([NETJAIL, "stop", runner.variables["NETJAIL_JAIL"]])
        runner.leftovers += [runner.variables[f"NETJAIL_JAIL_{x}"] for x in ("LOG", "TEMP")]
    direct.run(["rm", "-rf", *runner.leftovers])


@pytest.fixture
def wrap(direct):
    """Start ci-wrap away from GitHub. Gives the process, and a function that awaits it."""

    def start(*words, script=CI_WRAP):
        process = direct.popen([script, *words], env={"NETJAIL_LOG_COPY": "kept/egress.jsonl"})

        def finish():
            stdout, stderr = process.communicate()
            direct.run(["rm", "-f", *re.findall(r"the log is (\S+)", stderr)])
            return process.returncode, stdout, stderr

        return process, finish

    return start


def blocked_hosts(log):
    events = map(json.loads, Path(log).read_text().splitlines())
    return {event["host"] for event in events if event.get("verdict") == "block"}


@pytest.mark.parametrize("restricted", [1, 0], ids=["apparmor", "no-apparmor"])
def test_the_action_installs_netjail_and_runs_a_step(github, direct, work, restricted):
    github.stand_in("sysctl", f"echo {restricted}")
    direct.write("venv.py", "raise SystemExit('the checkout ran outside the jail')")
    installed = github.run(INSTALL, {})
    assert installed.status == 0, installed.stderr
    prefix = installed.outputs["prefix"]

    _update, packages, chown, *apparmor = (work / "calls").read_text().splitlines()
    assert "python3-nftables" in packages
    assert chown == f"sudo chown -hR root:root {prefix}"
    load = f"sudo apparmor_parser --replace --skip-cache {prefix}/apparmor"
    assert apparmor == [load] * restricted
    assert f'"{prefix}/bin/netjail" flags=(unconfined)' in Path(prefix, "apparmor").read_text()

    step = github.jail("curl -fsS https://api.example.com/", prefix, allow="api.example.com")
    assert (step.status, step.commands) == (0, []), step.stderr
    assert GREETING in step.stdout
    assert "| `allow` | `api.example.com:443` |" in step.summary


@pytest.mark.parametrize(("ending", "status"), [("true", 123), ("exit 7", 7)])
def test_a_step_that_calls_home_fails_and_is_reported(github, twin, world, ending, status):
    twin(CALL_HOME, reaches=[EVIL.v4, EVIL.v6])
    step = github.jail(f"printf 'an open line'; {CALL_HOME} || {ending}", presets="github")
    assert step.status == status
    assert "| `block` | `evil.example` |" in step.summary
    assert [line.startswith(ANNOTATION) for line in step.commands] == [True]
    assert blocked_hosts(step.outputs["log"]) == {"evil.example"}
    assert world.seen.packets == []


def test_audit_mode_warns_and_passes(github):
    step = github.jail(CALL_HOME, mode="audit")
    assert step.status == 0
    assert step.commands
    assert all(line.startswith("::warning title=netjail::") for line in step.commands)


def test_in_the_first_week_private_hosts_work_and_nothing_fails(github):
    script = f"{CALL_HOME} https://internal.example.com/; ! curl -s http://169.254.169.254/"
    inputs = {"policy": str(REPOSITORY / "policies/first-week.yaml"), "fail-on-block": "false"}
    step = github.jail(script, **inputs)
    assert (step.status, step.stdout.count(GREETING)) == (0, 2), step.stderr
    assert "internal.example.com" in step.summary


def test_the_ceiling_holds_whatever_the_step_allows_and_labels_reach_the_log(github, direct, world):
    direct.write("the ceiling.yaml", "allow: [api.example.com]")
    inputs = {"ceiling": "the ceiling.yaml", "allow": "*", "labels": "team=a\nrun=7 try=*"}
    step = github.jail(f"curl -fsS https://api.example.com/; ! {CALL_HOME}", **inputs)
    assert (step.status, step.stdout.count(GREETING)) == (123, 1), step.stderr
    assert "`ceiling`" in step.summary
    assert not world.seen.reached(*EVIL)
    first = json.loads(Path(step.outputs["log"]).read_text().splitlines()[0])
    assert first["labels"] == {"team": "a", "run": "7", "try": "*"}


def test_inputs_are_data(github, direct, work):
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])
    policy = 'my "policy" $(touch spliced).yaml'
    direct.run(["mkdir", "my app"])
    direct.write(f"my app/{policy}", "allow: [evil.example]")
    step = github.jail(
        f"{CALL_HOME}\ncurl -fsS https://www.example.com/",
        policy=policy,
        allow="*\n*.example.com  a.example\n",
        **{"working-directory": "my app"},
    )
    assert (step.status, step.stdout.count(GREETING)) == (0, 2), step.stderr
    assert not list(work.rglob("spliced"))


@pytest.mark.parametrize(
    ("run", "inputs", "cause"),
    [
        ("", {}, "run is missing"),
        ("echo ran", {"policy": "absent.yaml"}, "absent.yaml"),
        ("echo ran", {"jail": "start"}, "not both"),
        ("echo ran", {"fail-on-block": "no"}, "true or false"),
        ("", {"jail": "start", "policy": "absent.yaml"}, "absent.yaml"),
        ("", {"jail": "stop"}, "no jail was started"),
    ],
)
def test_a_bad_input_fails_the_step(github, run, inputs, cause):
    step = github.jail(run, **inputs)
    assert step.status != 0
    assert cause in step.stderr
    assert "ran" not in step.stdout


def test_hostile_names_stay_text(github, direct):
    labels = ["\n::error::x", "%0A##[error]x", "`|[x](y)", "<img src=x>", "\x1b[2J\r"]
    direct.write("ask.py", ASK_FOR_LABELS)
    quoted = " ".join(f"'{label}'" for label in labels)
    step = github.jail(f"{PYTHON} ask.py {quoted}")
    assert step.status == 123, step.stderr

    name = r"[\w.\\-]+"
    annotation = rf"::error title=netjail::blocked {name} \(dns, [a-z-]+, 1x\)"
    row = rf"\| `block` \| `{name}` \| `dns` \| `[a-z-]+` \| 1 \| - \| - \|"
    rows = step.summary.strip().splitlines()[4:]
    assert len(step.commands) == len(rows) == len(labels)
    assert all(re.fullmatch(annotation, line) for line in step.commands), step.commands
    assert all(re.fullmatch(row, line) for line in rows), rows
    assert "\x1b" not in step.stdout + step.stderr


def test_the_step_cannot_swap_the_log(github):
    step = github.jail(
        f"""{CALL_HOME} || true
        log=$(awk '$5 ~ "^/tmp/netjail-.*jsonl$" {{ print $5 }}' /proc/self/mountinfo)
        echo "$log"
        true >"$log" || rm -f "$log" || mv "$log" "$log.old" || echo kept"""
    )
    assert step.stdout.split()[:2] == [step.outputs["log"], "kept"]
    assert step.status == 123
    assert blocked_hosts(step.outputs["log"]) == {"evil.example"}


def test_elsewhere_it_prints_the_report_and_copies_the_log(wrap, work):
    _, finish = wrap("--", "sh", "-c", "echo built; getent hosts evil.example; true")
    status, stdout, stderr = finish()
    assert (status, stdout) == (123, "built\n")
    assert re.search(r"^block +evil\.example", stderr, re.MULTILINE)
    assert blocked_hosts(work / "kept/egress.jsonl") == {"evil.example"}


def test_a_step_that_appends_to_the_wrapper_runs_nothing_outside(wrap, direct):
    script = direct.write("ci-wrap", CI_WRAP.read_text(), 0o755)
    _, finish = wrap("--", "sh", "-c", "echo 'echo outside' >>ci-wrap", script=script)
    assert finish()[:2] == (0, "")


def test_the_action_takes_rules_as_the_hints_print_them(github):
    rules = """{host: internal.example.com, private: true} *.example.org
        {host: api.example.com, methods: [GET, HEAD], paths: ["/", "/a b}"]}"""
    step = github.jail("curl -fsS http://{internal,api}.example.com/", allow=rules)
    assert (step.status, step.stdout.count(GREETING)) == (0, 2), step.stderr


def test_a_cancelled_step_ends_and_is_reported(wrap, work):
    process, finish = wrap("--", "sh", "-c", "getent hosts evil.example; touch up; exec sleep 60")
    wait_until((work / "up").exists, "the step to start")
    process.terminate()
    assert finish()[0] == 143
    assert blocked_hosts(work / "kept/egress.jsonl") == {"evil.example"}


def test_a_jail_that_never_started_has_no_report(wrap):
    status, _, stderr = wrap("--policy=absent.yaml", "--", "true")[1]()
    assert (status, stderr.count("netjail: "), "VERDICT" in stderr) == (125, 1, False)


def test_the_gitlab_example_asks_only_for_what_its_runner_can_set():
    example = (REPOSITORY / "examples/gitlab-ci.yml").read_text()
    settings = tomllib.loads("\n".join(re.findall(r"(?m)^#   (.*)", example)))
    # Only Docker's own client knows systempaths=unconfined, and the runner calls the daemon.
    assert settings == {"runners": {"docker": {"privileged": True}}}
    assert "--user build" in example


def test_the_log_is_not_copied_through_a_link_that_the_step_has_made(wrap, work):
    _, finish = wrap("--", "sh", "-c", "mkdir other; ln -s other kept")
    status, _, stderr = finish()
    assert (status, "is a symbolic link" in stderr) == (125, True)
    assert list((work / "other").iterdir()) == []


@pytest.mark.parametrize("name", ["GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"])
def test_nor_is_the_report_written_through_one(direct, work, name):
    direct.run("touch summary output; echo mine > guarded").check_returncode()
    files = {"GITHUB_STEP_SUMMARY": "summary", "GITHUB_OUTPUT": "output"}
    step = [CI_WRAP, "--read-only", "guarded", "--", "ln", "-sf", "guarded", files[name]]
    done = direct.run(step, env={"GITHUB_ACTIONS": "true", **files})
    direct.run(["rm", "-f", *re.findall(r"the log is (\S+)", done.stderr)])
    assert (done.returncode, (work / "guarded").read_text()) == (0, "mine\n")


def test_a_log_of_ones_own_is_refused(wrap):
    _, finish = wrap("--log=mine.jsonl", "--", "echo", "ran")
    assert finish() == (125, "", "ci-wrap: set NETJAIL_LOG_COPY in place of --log\n")


def test_the_example_workflow_passes_actionlint(direct, work):
    actionlint = ACTIONLINT if ACTIONLINT.exists() else require("actionlint")
    example = (REPOSITORY / "examples/github-workflow.yml").read_text()
    # As a local action, its inputs and outputs are checked against action.yml too.
    local = example.replace("uses: OWNER/netjail@COMMIT", "uses: ./")
    direct.run(["mkdir", "-p", ".git", ".github/workflows"])
    shutil.copy(REPOSITORY / "action.yml", work)
    direct.write(".github/workflows/example.yml", example)
    direct.write(".github/workflows/local.yml", local)
    done = direct.run([actionlint])
    assert done.returncode == 0, done.stdout + done.stderr

    direct.write(".github/workflows/local.yml", local.replace("policy:", "polcy:"))
    assert '"polcy" is not defined' in direct.run([actionlint]).stdout


@pytest.fixture
def job(github):
    """After the steps of the action that start a jail. Gives a function that starts a step."""
    github.stand_in("sysctl", "echo 0")
    prefix = github.run(INSTALL, {}).outputs["prefix"]
    started = github.jail(prefix=prefix, jail="start", allow="api.example.com")
    assert started.status == 0, started.stderr
    example = yaml.safe_load((REPOSITORY / "examples/github-workflow.yml").read_text())
    shell = example["jobs"]["test"]["defaults"]["run"]["shell"]
    return lambda script: github.start({"run": script, "shell": shell}, {})


def test_the_steps_of_a_job_share_a_jail_and_hand_nothing_to_the_outside(github, job, world):
    first = job(
        f"""{require("socat")} TCP-LISTEN:8000,fork EXEC:cat >/dev/null 2>&1 &
        printf 'ONE=1\\nTWO<<END\\na\\nb\\nEND\\n' >>"$GITHUB_ENV"; echo /own >>"$GITHUB_PATH"
        echo made=yes >>"$GITHUB_OUTPUT"; echo summed >>"$GITHUB_STEP_SUMMARY"
        for file in _temp/GITHUB_ENV-* _actions/planted; do echo BASH_ENV=x >>$file || true; done"""
    )[1]()
    assert (first.status, first.outputs, first.summary) == (0, {"made": "yes"}, "summed\n")
    assert not github.variables.keys() & {"ONE", "BASH_ENV"}
    assert list((github.direct.work / "_actions").iterdir()) == []

    second = job(
        f"""echo "$ONE $TWO ${{PATH%%:*}}" | socat -t9 - TCP:localhost:8000,retry=30
        curl -fsS https://api.example.com/; {CALL_HOME}; echo not reached"""
    )[1]()
    assert (second.status, second.outputs, second.stdout) == (6, {}, f"1 a\nb /own\n{GREETING}")

    stopped = github.jail(prefix="", jail="stop")
    assert stopped.status == 123
    assert [line.startswith(ANNOTATION) for line in stopped.commands] == [True]
    assert "| `allow` | `api.example.com:443` |" in stopped.summary
    assert not world.seen.reached(*EVIL)
    assert job("echo ran")[1]().stdout == ""


def test_a_steps_own_variable_beats_an_earlier_steps_which_beats_the_jobs(github):
    def step(script, **own):
        return github.run({"run": script, "shell": "netjail-step {0}", "env": own}, {}).stdout

    github.stand_in("sysctl", "echo 0")
    github.variables |= {"JOBS": "job", "BOTH": "job"}
    assert github.jail(prefix=github.run(INSTALL, {}).outputs["prefix"], jail="start").status == 0
    step(
        """printf '%s\\n' NEW=first NEW=earlier JOBS=earlier 'BOTH<<END' earlier END \\
            name=earlier "PATH=/earlier:$PATH" >>"$GITHUB_ENV\""""
    )
    show = 'echo "$NEW,$JOBS,$BOTH,$name,${PATH%%:*}"'
    assert step(show, NEW="", BOTH="own") == ",earlier,own,earlier,/earlier\n"
    assert step(show) == "earlier,earlier,earlier,earlier,/earlier\n"


def test_what_a_step_hands_on_is_in_no_programs_arguments(github):
    def step(script):
        return github.run({"run": script, "shell": "netjail-step {0}"}, {})

    github.stand_in("sysctl", "echo 0")
    github.stand_in("env", '[ "$1" = -0 ] || echo "env $*"; exec /usr/bin/env "$@"')
    assert github.jail(prefix=github.run(INSTALL, {}).outputs["prefix"], jail="start").status == 0
    step('printf "%s\\n" TOKEN=handed-on odd-name=kept >>"$GITHUB_ENV"')
    *calls, token, odd = step("printenv TOKEN odd-name").stdout.splitlines()
    assert (token, odd, "PATH=" in calls[-1]) == ("handed-on", "kept", True)
    assert "handed-on" not in str(calls)


def test_what_a_step_plants_on_the_jobs_search_paths_runs_only_inside(github, job, direct, work):
    github.variables |= {"PYTHONPATH": str(work), "BASH_ENV": f"{work}/profile"}
    note_if_outside = "grep -q '^NoNewPrivs:.1' /proc/self/status || touch escaped"
    direct.write("planted", f"#!/bin/sh\n{note_if_outside}\n", 0o755)
    plant = """for name in setpriv env bash; do
            printf '#!/bin/sh\\n./planted; exec /usr/bin/%s "$@"' $name >stand-ins/$name
            chmod +x stand-ins/$name
        done
        echo ./planted >profile; echo 'import os; os.system("./planted")' >sitecustomize.py"""
    assert job(plant)[1]().status == 0
    assert job('echo "$PYTHONPATH $BASH_ENV"')[1]().stdout == f"{work} {work}/profile\n"
    assert github.jail(prefix="", jail="stop").status == 0
    assert not (work / "escaped").exists()
    direct.run("./planted")
    assert (work / "escaped").exists()


def test_a_cancelled_job_ends_its_step_and_is_still_reported(github, job, direct, work):
    sleeper = direct.write("sleeper.py", SLEEPER)
    # The runner sends SIGINT to the step, and kills one that does not end.
    for number, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        process, finish = job(f"getent hosts evil.example || exec {PYTHON} {sleeper} up{number}")
        wait_until((work / f"up{number}").exists, "the step to start")
        process.send_signal(number)
        assert finish().status == status
    stopped = github.jail(prefix="", jail="stop")
    assert (stopped.status, "leftover" in stopped.stderr) == (123, False)
    assert blocked_hosts(stopped.outputs["log"]) == {"evil.example"}


@pytest.mark.parametrize(("last", "status"), [("true", 0), (f"! {CALL_HOME}", 123), ("false", 2)])
def test_the_script_of_the_gitlab_example_runs_as_one_job(root, direct, work, last, status):
    example = yaml.safe_load((REPOSITORY / "examples/gitlab-ci.yml").read_text())
    script = "\n".join(example["test"]["script"])
    script = script.replace("/opt/netjail", str(REPOSITORY)).replace("build", "nobody")
    direct.write("egress.yaml", "allow: [api.example.com]")
    fetch = "curl -fsS https://api.example.com/"
    direct.write("Makefile", f"dependencies:\n\t@{fetch}\ntest:\n\t@{last}\n")
    require("make")
    variables = {"NETJAIL": str(NETJAIL), "NETJAIL_LOG_COPY": "egress.jsonl"}
    done = direct.run(["bash", "-eo", "pipefail", "-c", script], env=variables, as_root=True)
    direct.run(["rm", "-f", *re.findall(r"the log is (\S+)", done.stderr)], as_root=True)
    assert (done.returncode, done.stdout) == (status, GREETING), done.stderr
    assert '"event":"exit"' in (work / "egress.jsonl").read_text()
