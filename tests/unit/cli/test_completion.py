import os

import pytest


@pytest.mark.parametrize(
    ("typed", "offered"), [("netjail lea", "learn"), ("netjail run --preset hug", "huggingface")]
)
def test_completion(netjail, typed, offered):
    shell = {
        "_NETJAIL_COMPLETE": "bash_complete",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(typed.count(" ")),
    }
    assert netjail(env=os.environ | shell).stdout == f"plain,{offered}\n"
