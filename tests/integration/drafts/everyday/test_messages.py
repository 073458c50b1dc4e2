"""What the user and the agent are told under `netjail agent`."""

import pytest

from tests.lab import GREETING, NETJAIL, SPARE


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_github_is_refused_aloud_and_why_leads_with_it_once(netjail, world, github, name):
    script = f"for n in $(seq 20); do git ls-remote {github} 2>/dev/null; done"
    said = netjail("agent", name, "--", f"{script}; {NETJAIL} why | sed 's/^/why: /'")
    why = [line for line in said.splitlines() if line.startswith("why: ")]
    assert said.count("netjail: blocked github.com") == 1
    assert [line for line in why if "github.com" in line] == [why[0]]
    assert len(why) < 25, said
    assert not world.seen.reached(SPARE.v4)


def test_watch_folds_a_refusal_that_repeats(direct, project, github):
    script = f"echo ready; read -r line; for n in $(seq 20); do git ls-remote {github}; done"
    running = direct.popen([NETJAIL, "agent", "claude", "--name", "a", "--", script], cwd=project)
    assert running.stdout.readline() == "ready\n"
    watcher = direct.popen([NETJAIL, "watch", "a"])
    assert watcher.stdout.readline().startswith("watching")
    running.communicate("\n")
    lines = [line for line in watcher.communicate()[0].splitlines() if "github.com" in line]
    assert "needs github.com" in lines[0]
    assert (len(lines) < 12, any(" more)" in line for line in lines)) == (True, True), lines


def test_a_question_rings_the_bell_and_leaves_the_screen_alone(terminal, netjail):
    script = "stty raw; printf start; curl -s https://www.example.com/"
    with terminal(script, "--mode", "ask", "--name", "a") as screen:
        # A title ends with the bell's character too, and that one makes no sound.
        screen.expect("start(\x1b][^\a]*\a)+\a")
        netjail("allow", "a", "www.example.com")
        screen.expect(f"(?<=\a){GREETING}")


def test_why_does_not_ask_to_move_a_built_in_policy(agent):
    """They lie in a repository if netjail's checkout or the home folder is one."""
    assert "Keep the policy outside the repository" not in agent(f"{NETJAIL} why")
