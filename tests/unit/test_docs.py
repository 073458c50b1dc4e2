"""The manual's examples and lists stay true."""

import re

import pytest
import yaml

from netjail.config.model import Policy, effective, rulebook_of
from netjail.policy.dry_run import judge
from netjail.services import SERVICES
from tests.lab import REPOSITORY


def section(page, heading):
    text = (REPOSITORY / page).read_text()
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)^##", text)[1]


def policy_in(text):
    return effective(Policy(**yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", text)[1])))


PRECEDENCE = section("docs/policy.md", "Which rule decides")
WORKED_ROWS = re.findall(r"(?m)^\| `(\w+) (\S+)` \| (\w+) \|", PRECEDENCE)


@pytest.mark.parametrize(("method", "url", "verdict"), WORKED_ROWS)
def test_the_worked_table_of_precedence(method, url, verdict):
    assert judge(rulebook_of(policy_in(PRECEDENCE)), url, method)[1].verdict == verdict


def test_the_readmes_policy_lets_the_agent_read_but_not_write():
    rulebook = rulebook_of(policy_in((REPOSITORY / "README.md").read_text()))
    assert judge(rulebook, "https://api.github.com/user", "GET")[1].passes
    assert not judge(rulebook, "https://api.github.com/user", "POST")[1].passes


def test_each_service_has_a_section_and_each_example_is_valid():
    text = (REPOSITORY / "docs/services.md").read_text()
    headings = " ".join(re.findall(r"(?m)^## (.*)", text))
    assert set(SERVICES) <= set(re.findall(r"\w+", headings))
    for example in re.findall(r"(?s)```yaml\n(.*?)```", text):
        assert any(rule.service for rule in effective(Policy(**yaml.safe_load(example))).allow)


READING_LIST = re.search(
    r"(?ms)^## Reading list\n(.*?)^## ", (REPOSITORY / "docs/security.md").read_text()
)[1]
LISTED = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", READING_LIST.replace("`netjail/`", ""))


def test_every_file_on_the_reading_list_exists():
    assert len(LISTED) > 20
    assert [file for file in LISTED if not (REPOSITORY / "netjail" / file).exists()] == []


@pytest.mark.parametrize("package", ["drafts", "host", "jail", "policy", "relay"])
def test_the_reading_list_is_whole(package):
    source = REPOSITORY / "netjail"
    modules = [str(x.relative_to(source)) for x in (source / package).rglob("[a-z]*.py")]
    assert modules
    assert [x for x in modules if not x.startswith(tuple(LISTED))] == []


@pytest.mark.parametrize(
    "words",
    ["A branch is itself a channel", "A comment is itself a channel", "counts are a channel"],
)
def test_the_manual_says_what_a_service_leaves_open(words):
    assert words in (REPOSITORY / "docs/services.md").read_text()
