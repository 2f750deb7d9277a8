"""No rank of a folder goes missing in silence."""

import errno
import os
from pathlib import Path

import pytest

from gputop.analysis.report import analyse
from gputop.errors.failure import GputopError
from gputop.formats.read import read
from gputop.model.combined import combined
from tests.support.chrome_files import document, kernel


@pytest.fixture
def ranks(tmp_path):
    for rank in range(2):
        (tmp_path / f"host{rank}").mkdir()
        content = document([kernel(ts=10 + rank)], distributedInfo={"rank": rank})
        (tmp_path / f"host{rank}/trace").write_bytes(content)
    return tmp_path


@pytest.fixture
def deny(monkeypatch):
    """Refuse access to a path. A file's mode would not stop root."""

    def deny(denied, owner, name):
        real = getattr(owner, name)

        def call(path, *args, **kwargs):
            if str(path) == str(denied):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return real(path, *args, **kwargs)

        monkeypatch.setattr(owner, name, call)

    return deny


def warnings_of(folder):
    return [warning.partition(". ")[0] for warning in analyse(combined(read([folder]))).warnings]


def test_a_subfolder_that_cannot_be_listed_is_named_in_the_report(ranks, deny):
    deny(ranks / "host1", os, "scandir")
    assert warnings_of(ranks) == [f"Cannot read {ranks}/host1: Permission denied"]


def test_so_is_a_file_in_a_subfolder_that_cannot_be_entered(ranks, deny):
    for owner, name in ((os, "stat"), (Path, "stat"), (Path, "open")):
        deny(ranks / "host1/trace", owner, name)
    assert warnings_of(ranks) == [f"Cannot read {ranks}/host1/trace: Permission denied"]


@pytest.mark.parametrize("folders", [["."], ["host0", "host1"]])
def test_a_folder_with_nothing_readable_is_not_called_empty(ranks, deny, folders):
    for folder in folders:
        deny(ranks / folder, os, "scandir")
    with pytest.raises(GputopError) as raised:
        read([ranks])
    assert raised.value.failure.code == "trace_unreadable"
