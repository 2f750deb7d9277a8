import os
import struct
from pathlib import Path

import pytest

from gputop.linux.process import open_memfd
from gputop.profiler.inject import attach, x86_64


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


@pytest.mark.parametrize(("tiles_in_use", "size"), [(False, 2816), (True, 11008)])
def test_the_frame_fits_a_thread_on_a_processor_with_amx(tiles_in_use, size):
    saved = bytearray(11008)
    struct.pack_into("<Q", saved, 464, 0x602E7)
    struct.pack_into("<Q", saved, 512, 0x2E7 | tiles_in_use << 18)
    state = x86_64.to_signal_frame_xstate(bytes(saved))
    _, extended, features, stated = struct.unpack_from("<IIQI", state, 464)
    assert (stated, extended, bool(features >> 18)) == (size, size + 4, tiles_in_use)
    assert state[size : size + 4] == b"EXPF"


def test_a_descriptor_that_is_no_longer_the_memfd_is_not_opened(tmp_path):
    with (tmp_path / "precious").open("w") as file, pytest.raises(FileNotFoundError):
        open_memfd(Path(f"/proc/self/fd/{file.fileno()}"), "gputop-link")
