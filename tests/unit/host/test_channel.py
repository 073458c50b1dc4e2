from contextlib import closing

import pytest

from netjail.jail.command_messages import Stopped, Typed
from netjail.linux.channel import Channel
from netjail.linux.steps import StepFailed


def test_a_message_is_never_read_as_another_kind():
    ours, theirs = Channel.pair()
    with closing(ours), closing(theirs):
        theirs.send(Typed(2))
        assert ours.receive(Stopped, Typed).message == Typed(2)
        theirs.send(Typed(2))
        with pytest.raises(StepFailed) as failure:
            ours.receive(Stopped)
    assert "out of turn" in failure.value.cause
