import ctypes
import re
import struct

import pytest

from gputop.model import trace
from gputop.profiler.agent import shared_memory as shm
from gputop.profiler.agent.nvtx_ranges import RANGE_END
from gputop.profiler.agent.records import RECORD_DTYPE
from gputop.profiler.counters import control_block
from hatch_build import build_agent
from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims

CONTROL_STRUCTS = {
    "counter_control": control_block.RawCounterControl,
    "counter_error": control_block.RawError,
    "counter_kernel": control_block.RawKernel,
    "counter_sample": control_block.RawSample,
}
# Where the Python mirror does not yet use the name in the C header.
C_NAMES = {
    "OPTION_CALLS": "OPTION_RECORD_CALLS",
    "OPTION_KEEP": "OPTION_KEEP_SUBSCRIBED",
    "OPTION_JOIN_ONLY": "OPTION_SUBSCRIBE_ONLY",
    "OPTION_COUNT": "OPTION_COUNTERS",
    "OPTION_OWN": "OPTION_IN_PROCESS",
    "LOAD_QUIET": "LOAD_LOW_ACTIVITY",
    "LOAD_HOLDS_JOB": "LOAD_HAS_JOB",
    "LOAD_OWN": "LOAD_JOB_ONLY",
    "RESIDUE_NONE": "STAY_NONE",
    "RESIDUE_GRAPHS": "STAY_GRAPHS",
    "RESIDUE_UNFINISHED": "STAY_UNFINISHED",
    "RESIDUE_IDLE": "STAY_IDLE",
    "RESIDUE_NO_MOMENT": "STAY_NO_SYNC_POINT",
    "RESIDUE_CONTEXTS": "STAY_MULTIPLE_CONTEXTS",
    "RESIDUE_OTHER_TOOL": "STAY_OTHER_TOOL",
    "RESIDUE_OLD_CUPTI": "STAY_OLD_CUPTI",
    "RESIDUE_LIMIT": "STAY_FINALIZE_LIMIT",
    "RESIDUE_FROM_START": "STAY_FROM_START",
    "RESIDUE_ERROR": "STAY_ERROR",
    "RESIDUE_THREADS": "STAY_CONCURRENT_CALLS",
    "RESIDUE_COUNTERS": "STAY_COUNTERS",
    "RESIDUE_BORROWED": "STAY_BORROWED",
    "bell": "wake_word",
    "pulse": "heartbeat",
    "hold_ns": "max_hold_ns",
    "loads_read": "loads_ready",
    "serving": "current_request",
    "residue": "stay_attached_reason",
    "checking": "checking_drain",
    "VERB_PREPARE": "COMMAND_PREPARE",
    "VERB_LIST": "COMMAND_LIST_METRICS",
    "VERB_TRY": "COMMAND_COUNT_PASSES",
    "VERB_DEFINE": "COMMAND_DEFINE_SET",
    "VERB_END": "COMMAND_END",
    "ORDER_NONE": "MEASURE_NONE",
    "ORDER_SKIP": "MEASURE_SKIP",
    "ORDER_FIRST_SET": "MEASURE_FIRST_SET",
    "FAULT_OLD_CUPTI": "ERROR_OLD_CUPTI",
    "FAULT_OLD_DRIVER": "ERROR_OLD_DRIVER",
    "FAULT_NO_LIBRARY": "ERROR_NO_LIBRARY",
    "FAULT_BAD_REQUEST": "ERROR_BAD_REQUEST",
    "HITCH_SPENT": "SKIP_BUDGET_SPENT",
    "HITCH_BUSY_GPU": "SKIP_BUSY_GPU",
    "HITCH_GRAPH_BUILDING": "SKIP_GRAPH_BUILDING",
    "HITCH_UNANSWERED": "SKIP_UNANSWERED",
    "HITCH_LEFT": "SKIP_UNSUBSCRIBED",
    "command": "command_number",
    "verb": "command_type",
    "answered": "completed_number",
    "refusal": "command_error",
    "trouble": "launch_error",
    "hitches": "skip_reasons",
    "question": "waiting_kernel",
    "extra_ns": "expected_ns",
    "order": "request",
    "cycle": "launch_period",
    "pushed": "push_ranges",
    "words": "string_count",
    "gpu": "gpu_name",
}


def test_python_mirrors_the_links_layout(tmp_path):
    claims = [
        f"sizeof(struct shared_memory) == {shm.CHANNEL_BYTES}",
        f"sizeof(struct shm_header) == {ctypes.sizeof(shm.ChannelHeader)}",
        f"sizeof(struct shm_record) == {RECORD_DTYPE.itemsize}",
        f"sizeof(struct shm_record) == {shm.RECORD_BYTES}",
        f"offsetof(struct shared_memory, names) == {shm.HEADER_BYTES}",
        f"offsetof(struct shared_memory, ring) == {shm.HEADER_BYTES + shm.NAME_TABLE_BYTES}",
        f"SHM_MAGIC == {shm.MAGIC} && SHM_VERSION == {shm.VERSION}",
        f"KIND_KERNEL == {trace.EventKind.KERNEL} && KIND_COPY == {trace.EventKind.COPY}",
        f"KIND_MEMSET == {trace.EventKind.MEMSET}",
        *(f"STATE_{state.name} == {state.value}" for state in shm.AgentState),
        *(f"OUTCOME_{outcome.name} == {outcome.value}" for outcome in shm.AgentOutcome),
        *(f"OPTION_{option.name} == {option.value}" for option in shm.RequestFlag),
        *(f"LOAD_{name} == {load.value}" for name, load in shm.LoadBits.__members__.items()),
        *(f"RESIDUE_{residue.name} == {residue.value}" for residue in shm.StayAttachedReason),
        f"KIND_CALL == {trace.EventKind.CALL} && KIND_RANGE_BEGIN == {trace.EventKind.RANGE}",
        f"KIND_RANGE_END == {RANGE_END}",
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
            for theirs, ours in CONTROL_STRUCTS.items()
            for name, _ in ours._fields_
        ),
        *(
            f"{prefix}_{each.name} == {each.value}"
            for prefix, kind in {
                "VERB": control_block.Command,
                "ORDER": control_block.MeasureRequest,
                "FAULT": control_block.AgentStatus,
                "HITCH": control_block.SkipReason,
            }.items()
            for each in kind
        ),
    ]
    claims = [re.sub(r"\w+", lambda word: C_NAMES.get(word[0], word[0]), each) for each in claims]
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
