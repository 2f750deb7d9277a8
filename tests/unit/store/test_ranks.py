import json
import re
import tempfile
from contextlib import ExitStack

import pytest

from gputop.formats.file import read_file
from gputop.model.capture import CaptureInfo, RawKinetoCapture
from gputop.store.captures import save_all
from gputop.store.ranks import assign_ranks
from tests.support.chrome_files import document, kernel
from tests.support.traces import captured


def info(**fields):
    return CaptureInfo(pid=1, start_ns=0, end_ns=0, **fields)


def save(folder, captures):
    """Return each file's rank as Holistic Trace Analysis finds it, and as gputop reads it."""
    paths = {key: folder / f"{key}.json" for key in range(len(captures))}
    save_all(dict(enumerate(captures)), paths)
    return [
        (int(re.search(r'"rank":\s+(\d+)', path.read_text())[1]), read_file(path)[0].info.rank)
        for path in paths.values()
    ]


@pytest.fixture
def from_pytorch():
    with ExitStack() as stack:

        def make(**head):
            file = stack.enter_context(tempfile.TemporaryFile())
            file.write(document([kernel()], **head))
            return RawKinetoCapture(info(), [], file)

        yield make


@pytest.mark.parametrize(
    ("known", "taken", "ranks"),
    [
        ([None, None], [], [0, 1]),
        ([9, 8], [], [9, 8]),
        ([None, 0, 2, None], [], [1, 0, 2, 3]),
        ([0, 0, 1, 1], [], [0, 1, 2, 3]),
        ([1], [0, 1], [2]),
    ],
)
def test_ranks_are_distinct_and_the_jobs_own_where_they_can_be(known, taken, ranks):
    infos = {key: info(env_rank=rank) for key, rank in enumerate(known)}
    assert list(assign_ranks(infos, taken).values()) == ranks


def test_a_number_is_not_read_back_as_a_rank(tmp_path, from_pytorch):
    captures = [captured([("k", 0, 1)], rank=rank) for rank in (None, 0)]
    assert save(tmp_path, [*captures, from_pytorch()]) == [(1, None), (0, 0), (2, None)]


def test_a_damaged_header_does_not_turn_a_number_into_a_rank(tmp_path):
    save(tmp_path, [captured([("k", 0, 1)])])
    path = tmp_path / "0.json"
    path.write_text(path.read_text().replace('"start_ns"', '"lost"'))
    assert read_file(path)[0].info.rank is None


def test_pytorchs_own_rank_is_kept_unless_it_repeats(tmp_path, from_pytorch):
    captures = [from_pytorch(distributedInfo={"rank": rank}) for rank in (3, 2, 2)]
    assert save(tmp_path, captures[:2]) == [(3, 3), (2, 2)]
    keys = json.loads(
        (tmp_path / "0.json").read_text(), object_pairs_hook=lambda p: [key for key, _ in p]
    )
    assert keys == ["gputopKineto", "distributedInfo", "traceEvents"]
    assert save(tmp_path, captures[1:]) == [(0, 2), (1, 2)]
