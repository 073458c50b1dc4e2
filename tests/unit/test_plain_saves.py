"""Only the events of one plain save clear a jail that is awake. These use the real inotify."""

import os
import subprocess
from pathlib import Path

import pytest

from netjail.jail.keeper.evidence import NAMING, USING, Journal
from netjail.linux.paths import held


@pytest.fixture
def is_plain(tmp_path, monkeypatch):
    """Says whether all that has happened since is a plain save of `file`."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder")
    for name in "file", "old":
        Path(name).write_text("# first\n")
    journal = Journal()
    with held(os.open(".", os.O_PATH)) as here, held(os.open("folder", os.O_PATH)) as folder:
        name = journal.watch(here, NAMING | USING), "file"
        journal.watch(folder, NAMING | USING)
    journal.guarded = {name}

    def verdict(may_be_read=False, has_kept_mode=True):
        journal.read(before=None)
        return journal.unjudged[name].is_plain_save(may_be_read, has_kept_mode)

    with held(journal.descriptor):
        yield verdict


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


@pytest.mark.parametrize(
    "save",
    [
        "sed -i s/first/second/ file",
        "git config --file file user.name me",
        "echo second > new; mv new file",
        "cp -p old new; mv new file",
        "head -c 9000000 /dev/zero > new; mv new file",
        "echo other > new; mv new folder; echo second > next; mv next file",
    ],
)
def test_what_tools_do_is_plain(is_plain, save):
    shell(save)
    assert is_plain()


STEPS = ["exec 3> new", "echo second >&3", "exec 3>&-", "mv new file"]
MEDDLING = [
    "cat $NAME",
    "echo mine >> $NAME",
    "mv $NAME mine; mv mine $NAME",
    "mv $NAME folder/mine; mv folder/mine $NAME",
    "echo mine > mine; mv mine $NAME",
    "rm $NAME; echo mine > $NAME",
    "rm $NAME; ln old $NAME",
]


@pytest.mark.parametrize("meddling", MEDDLING)
@pytest.mark.parametrize("moment", range(1, len(STEPS) + 1))
def test_one_more_step_at_any_moment_is_not(is_plain, moment, meddling):
    name = "file" if moment == len(STEPS) else "new"
    shell("; ".join([f"NAME={name}", *STEPS[:moment], meddling, *STEPS[moment:]]))
    assert not is_plain()


@pytest.mark.parametrize(
    "save",
    [
        "mv old file",
        "echo second > old; mv old file",
        "echo second > folder/new; mv folder/new file",
        "rm file; echo second > new; mv new file",
        "sed -i s/x/y/ file; sed -i s/x/y/ file",
        "echo second > new; truncate -s 1 new; mv new file",
        "echo second > new; for turn in $(seq 50); do cat new; done; mv new file",
    ],
)
def test_nor_is_any_other_way_of_saving(is_plain, save):
    shell(save)
    assert not is_plain(may_be_read=True)


def test_a_file_that_is_only_read_only_may_be_read_at_once(is_plain):
    shell("sed -i s/x/y/ file; cat file")
    assert (is_plain(may_be_read=True), is_plain()) == (True, False)
    shell(": >> file")
    assert not is_plain(may_be_read=True)


def test_a_mode_that_was_set_must_be_the_old_one(is_plain):
    shell("echo second > new; chmod 777 new; mv new file")
    assert (is_plain(has_kept_mode=True), is_plain(has_kept_mode=False)) == (True, False)
