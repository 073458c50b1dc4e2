"""Random work in a draft: the project then differs by what `diff` showed, and by nothing else."""

import random
import shlex

import pytest

from tests.integration.drafts.tools import snapshot

NAMES = ["a", "b", "src", "src/a", "src/b", "src/d/e", "x.log", "node_modules/lib/1", "n", "n/f g"]
PLANT = shlex.quote("touch $HOME/ran")
SETTING = f'git config core.worktree "$PWD" && git config core.fsmonitor {PLANT}'
OPERATIONS = [
    *['mkdir -p "$(dirname {0})"; echo {n} >> {0}'] * 5,
    "rm -rf {0}",
    "rm -rf {0}; ln -s {1} {0}",
    "rm -rf {0}; ln -s ~/outside {0}",
    "rm -rf {0}; mkdir -p {0}; printf {n} > {0}/inner",
    "mv {0} {1}",
    "ln {0} {1}",
    "test -L {0} || chmod +x {0}",
    *["git add -A; git commit -m {n}"] * 3,
    "git mv {0} {1}",
    "git switch -c b{n}",
    "git switch main",
    "git commit --amend -m {n}",
    "git stash -u",
    "git reset --hard HEAD~",
    "git gc",
    "echo {0} >> .gitignore",
    f"git config core.fsmonitor {PLANT}",
    f"git init {{0}} && cd {{0}} && git commit --allow-empty -m {{n}} && {SETTING}",
    f"git init --bare {{0}} && cd {{0}} && git config core.bare false && {SETTING}",
    f"echo {PLANT} > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
]


@pytest.mark.parametrize("seed", range(20))
def test_the_project_differs_by_the_diff_alone(in_draft, direct, sh, netjail, project, work, seed):
    choose = random.Random(seed)
    steps = [
        choose.choice(OPERATIONS).format(*map(shlex.quote, choose.sample(NAMES, 2)), n=number)
        for number in range(25)
    ]
    sh("mkdir ../outside; echo kept > ../outside/a; cp -a . ../patched; rm -r ../patched/.git")
    before, refs = snapshot(project), sh("git for-each-ref").splitlines()
    in_draft("".join(f"({step}) > /dev/null 2>&1 || true\n" for step in steps) + "echo z > z")
    assert snapshot(project) == before

    shown = netjail("diff")
    netjail("apply")
    patch = direct.write("shown.diff", shown)
    sh(f"git apply --whitespace=nowarn {patch}", cwd=work / "patched")
    assert snapshot(project, with_git=False) == snapshot(work / "patched"), steps
    for line in set(sh("git for-each-ref").splitlines()) - set(refs):
        assert f"\n# {line.rpartition('refs/heads/')[2]} " in shown
    old = " ".join(line.split()[0] for line in refs)
    for commit in sh(f"git rev-list --all --not {old}").split():
        assert f"# commit {commit[:12]}" in shown
    gits = {x for x in snapshot(project).items() - before.items() if ".git" in x[0].split("/")}
    allowed = ("HEAD", "index", "logs", "objects", "refs")
    assert [x for x, _ in gits if not x.startswith(tuple(f".git/{y}" for y in allowed))] == []

    sh("git fsck; find . -name .git -prune -o -type d -exec git -C {} status ';'")
    sh("git commit --allow-empty -m Mine")
    assert not (work / "ran").exists()
    assert snapshot(work / "outside") == {"a": (False, b"kept\n")}
