"""The policy and the log are read-only in the jail, and a swap fails the run."""

import pytest

from tests.integration.containment.tools import failures, successes, trying

POLICY = "allow: [api.example.com]\n"


def tampering(path):
    return [
        f"open('{path}', 'a').write('forged')",
        f"os.truncate('{path}', 0)",
        f"os.chmod('{path}', 0o666)",
        f"os.link('{path}', '{path}.link')",
        f"os.rename('{path}', '{path}.moved'), os.rename('{path}.moved', '{path}')",
        f"os.unlink('{path}')",
    ]


def test_the_policy_and_the_log_cannot_be_changed(jail, direct, work, as_root):
    policy, log = direct.write("policy.yaml", POLICY), work / "log.jsonl"
    command = trying(*tampering(policy), *tampering(log))
    done = jail.run(command, policy=policy, log=log, as_root=as_root)
    assert successes(done) == []
    assert policy.read_text() == POLICY
    assert [event.event for event in done.events] == ["start", "exit"]
    assert failures(direct.run(command, as_root=as_root)) == {}


def test_a_second_mount_of_their_folder_is_no_way_in(jail, direct, bind_mount, work):
    direct.run("mkdir settings")
    policy = direct.write("settings/policy.yaml", POLICY)
    command = trying(*tampering(bind_mount(policy.parent, work / "second") / policy.name))
    assert successes(jail.run(command, policy=policy)) == []
    assert failures(direct.run(command)) == {}


@pytest.mark.parametrize("role", ["policy", "log"])
def test_a_swap_by_renaming_the_folder_fails_the_run(jail, direct, role):
    direct.run("mkdir kept")
    path = direct.write("kept/file", "")
    done = jail.run("mv kept moved && mkdir kept && touch kept/file", **{role: path})
    assert done.returncode == 125
    assert f"the {role} {path} was moved or replaced" in done.stderr


def test_a_swap_by_changing_a_link_fails_the_run(jail, direct, work):
    direct.run("touch real.yaml other.yaml && ln -s real.yaml policy.yaml")
    done = jail.run("ln -sf other.yaml policy.yaml", policy=work / "policy.yaml")
    assert done.returncode == 125
    assert "was moved or replaced" in done.stderr
