from tests.lab import CREDENTIALS, GREETING, PYTHON, REPOSITORY

# scripts/demo runs this after its set-up, which would need the internet.
DEMO = [PYTHON, "-m", "examples.demo"]


def check_demo(runner, **options):
    done = runner.run(DEMO, cwd=REPOSITORY, **options)
    assert done.returncode == 0, done.stderr
    without, _, jailed = done.stdout.partition("$ netjail run")
    assert CREDENTIALS.strip() in without
    assert "failed" not in without

    assert jailed.count(GREETING.strip()) == 1
    assert jailed.count("failed") == 3
    assert CREDENTIALS.strip() not in jailed
    explanations = "\n".join(line for line in jailed.splitlines() if line.startswith("netjail:"))
    for destination in "evil.example", "169.254.169.254", "internal.example.com":
        assert destination in explanations


def test_the_demo_runs_as_an_ordinary_user(direct):
    check_demo(direct)


def test_the_demo_runs_as_root(direct, root):
    check_demo(direct, as_root=True)
