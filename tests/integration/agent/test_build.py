import ctypes
import re
import struct

import pytest

from gputop.profiler.agent import shared_memory as shm
from gputop.profiler.agent.decode import RECORD_DTYPE
from gputop.profiler.counters import control_block
from hatch_build import build_agent
from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims

STRUCTS = {
    "shm_frame": shm.RawFrame,
    "shm_site": shm.RawSite,
    "counter_control": control_block.RawCounterControl,
    "counter_error": control_block.RawError,
    "counter_kernel": control_block.RawKernel,
    "counter_sample": control_block.RawSample,
}


def test_python_mirrors_the_layout_of_the_shared_memory(tmp_path):
    claims = [
        f"sizeof(struct shared_memory) == {shm.CHANNEL_BYTES}",
        f"sizeof(struct shm_header) == {ctypes.sizeof(shm.ChannelHeader)}",
        f"sizeof(struct shm_record) == {RECORD_DTYPE.itemsize}",
        f"sizeof(struct shm_record) == {shm.RECORD_BYTES}",
        f"offsetof(struct shared_memory, entries) == {shm.HEADER_BYTES}",
        f"offsetof(struct shared_memory, ring) == {shm.HEADER_BYTES + shm.ENTRY_BYTES}",
        f"SHM_MAGIC == {shm.MAGIC} && SHM_VERSION == {shm.VERSION}",
        *(f"KIND_{kind.name} == {kind.value}" for kind in shm.RecordKind),
        *(f"STATE_{state.name} == {state.value}" for state in shm.AgentState),
        *(f"OUTCOME_{outcome.name} == {outcome.value}" for outcome in shm.AgentOutcome),
        *(f"OPTION_{option.name} == {option.value}" for option in shm.RequestFlag),
        *(f"LOAD_{name} == {load.value}" for name, load in shm.LoadBits.__members__.items()),
        *(f"NOTE_{note.name} == {note.value}" for note in shm.StackNote),
        *(f"SIGN_{sign.name} == {sign.value}" for sign in shm.TrainingSign),
        *(f"INPUT_{kind.name} == {kind.value}" for kind in shm.InputKind),
        *(f"STAY_{reason.name} == {reason.value}" for reason in shm.StayAttachedReason),
        *(
            f"offsetof(struct shm_header, {name}) == {getattr(shm.ChannelHeader, name).offset}"
            for name, _ in shm.ChannelHeader._fields_
        ),
        *(
            f"offsetof(struct shm_record, {n}) == {RECORD_DTYPE.fields[n][1]}"
            for n in RECORD_DTYPE.names
        ),
        f"offsetof(struct shared_memory, control) == {shm.COUNTER_CONTROL_OFFSET}",
        f"sizeof(struct counter_control) == {ctypes.sizeof(control_block.RawCounterControl)}",
        *(
            f"offsetof(struct {theirs}, {name}) == {getattr(ours, name).offset}"
            for theirs, ours in STRUCTS.items()
            for name, _ in ours._fields_
        ),
        *(
            f"{prefix}_{each.name} == {each.value}"
            for prefix, kind in {
                "COMMAND": control_block.Command,
                "MEASURE": control_block.MeasureRequest,
                "ERROR": control_block.AgentStatus,
                "SKIP": control_block.SkipReason,
            }.items()
            for each in kind
        ),
    ]
    assert_claims(tmp_path, ["stddef.h", ROOT / "collector/agent/core/shared_memory.h"], claims)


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
