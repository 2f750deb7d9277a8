import ctypes
import re
import struct

import pytest

from gputop.model import trace
from gputop.profiler.agent import shared_memory
from gputop.profiler.agent.nvtx_ranges import RANGE_END
from gputop.profiler.agent.records import RECORD_DTYPE
from gputop.profiler.counters import control_block
from hatch_build import build_agent
from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims

DESK_STRUCTS = {
    "desk": control_block.RawCounterControl,
    "desk_fault": control_block.RawError,
    "desk_kernel": control_block.RawKernel,
    "desk_sample": control_block.RawSample,
}


def test_python_mirrors_the_links_layout(tmp_path):
    claims = [
        f"sizeof(struct link) == {shared_memory.CHANNEL_BYTES}",
        f"sizeof(struct link_header) == {ctypes.sizeof(shared_memory.ChannelHeader)}",
        f"sizeof(struct link_record) == {RECORD_DTYPE.itemsize}",
        f"sizeof(struct link_record) == {shared_memory.RECORD_BYTES}",
        f"offsetof(struct link, names) == {shared_memory.HEADER_BYTES}",
        f"offsetof(struct link, ring) == {shared_memory.HEADER_BYTES + shared_memory.NAME_TABLE_BYTES}",
        f"LINK_MAGIC == {shared_memory.MAGIC} && LINK_VERSION == {shared_memory.VERSION}",
        f"KIND_KERNEL == {trace.KERNEL} && KIND_COPY == {trace.COPY}",
        f"KIND_MEMSET == {trace.MEMSET}",
        *(f"STATE_{state.name} == {state.value}" for state in shared_memory.AgentState),
        *(f"OUTCOME_{outcome.name} == {outcome.value}" for outcome in shared_memory.AgentOutcome),
        *(f"OPTION_{option.name} == {option.value}" for option in shared_memory.RequestFlag),
        *(
            f"LOAD_{name} == {load.value}"
            for name, load in shared_memory.LoadBits.__members__.items()
        ),
        *(
            f"RESIDUE_{residue.name} == {residue.value}"
            for residue in shared_memory.StayAttachedReason
        ),
        f"KIND_CALL == {trace.CALL} && KIND_RANGE_BEGIN == {trace.RANGE}",
        f"KIND_RANGE_END == {RANGE_END}",
        *(
            f"offsetof(struct link_header, {name}) == {getattr(shared_memory.ChannelHeader, name).offset}"
            for name, _ in shared_memory.ChannelHeader._fields_
        ),
        *(
            f"offsetof(struct link_record, {n}) == {RECORD_DTYPE.fields[n][1]}"
            for n in RECORD_DTYPE.names
        ),
        f"offsetof(struct link, desk) == {shared_memory.COUNTER_CONTROL_OFFSET}",
        f"sizeof(struct desk) == {ctypes.sizeof(control_block.RawCounterControl)}",
        *(
            f"offsetof(struct {theirs}, {name}) == {getattr(ours, name).offset}"
            for theirs, ours in DESK_STRUCTS.items()
            for name, _ in ours._fields_
        ),
        *(
            f"{kind.__name__.upper()}_{each.name} == {each.value}"
            for kind in (
                control_block.Command,
                control_block.MeasureRequest,
                control_block.AgentStatus,
                control_block.SkipReason,
            )
            for each in kind
        ),
    ]
    assert_claims(tmp_path, ["stddef.h", ROOT / "collector/agent/link.h"], claims)


@pytest.mark.parametrize(("machine", "elf_machine"), [("x86_64", 62), ("aarch64", 183)])
def test_the_agent_builds_for_old_glibc_and_can_neither_print_nor_take_signals(
    tmp_path, machine, elf_machine
):
    build_agent(machine, tmp_path / "agent.so")
    built = (tmp_path / "agent.so").read_bytes()
    assert struct.unpack_from("<H", built, 18) == (elf_machine,)
    assert max(int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", built)) <= 17
    for name in ("write", "fprintf", "puts", "sigaction", "signal", "abort"):
        assert f"\0{name}\0".encode() not in built
