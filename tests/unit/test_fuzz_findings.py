"""The fuzz targets still run, and what they once found stays mended."""

import pytest

from tests.fuzz.targets import TARGETS

FINDINGS = {"policy": [b"~\n---", b"deny: &a [a.example]\nignore: &a []"]}


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_findings_keep_the_contract(name):
    check_contract, seeds = TARGETS[name]
    assert seeds
    for data in *seeds, *FINDINGS.get(name, ()):
        check_contract(data)
