import os

from gputop.profiler.inject import attach


def test_the_agent_is_read_once_since_a_worker_may_lose_the_right_to_read_it(tmp_path):
    library = tmp_path / "agent.so"
    library.write_bytes(b"agent")
    attach.read_library(library)
    library.unlink()
    assert attach.read_library(library) == b"agent"


def test_each_memfd_is_a_new_file():
    with (
        open(attach.create_memfd("a"), "wb") as first,
        open(attach.create_memfd("a"), "wb") as second,
    ):
        assert not os.path.sameopenfile(first.fileno(), second.fileno())
