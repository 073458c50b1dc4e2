"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re

import pytest

from tests.lab import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *REPOSITORY.glob("docs/*.md")]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub spells them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_no_link_is_dead(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_a_missing_file_or_heading_is_noticed():
    links = ["docs/policy.md#rules", "#limits", "docs/none.md", "docs/policy.md#none", "#pyaml"]
    assert [x for x in links if leads_somewhere(REPOSITORY / "README.md", x)] == links[:2]
