import ctypes
import re
import struct

import pytest

from gputop.capture import link
from gputop.capture.counters import desk
from gputop.capture.ranges import RANGE_END
from gputop.capture.records import RECORD
from gputop.model import trace
from hatch_build import build_agent
from tests.agent.compiler import assert_claims
from tests.fakes.machine import ROOT

DESK_STRUCTS = {
    "desk": desk.RawDesk,
    "desk_fault": desk.RawFault,
    "desk_kernel": desk.RawKernel,
    "desk_sample": desk.RawSample,
}


def test_python_mirrors_the_links_layout(tmp_path):
    claims = [
        f"sizeof(struct link) == {link.LINK_BYTES}",
        f"sizeof(struct link_header) == {ctypes.sizeof(link.Header)}",
        f"sizeof(struct link_record) == {RECORD.itemsize}",
        f"sizeof(struct link_record) == {link.RECORD_BYTES}",
        f"offsetof(struct link, names) == {link.HEADER_BYTES}",
        f"offsetof(struct link, ring) == {link.HEADER_BYTES + link.NAME_BYTES}",
        f"LINK_MAGIC == {link.MAGIC} && LINK_VERSION == {link.VERSION}",
        f"KIND_KERNEL == {trace.KERNEL} && KIND_COPY == {trace.COPY}",
        f"KIND_MEMSET == {trace.MEMSET}",
        *(f"STATE_{state.name} == {state.value}" for state in link.State),
        *(f"OUTCOME_{outcome.name} == {outcome.value}" for outcome in link.Outcome),
        *(f"OPTION_{option.name} == {option.value}" for option in link.Option),
        *(f"LOAD_{name} == {load.value}" for name, load in link.LoadBits.__members__.items()),
        *(f"RESIDUE_{residue.name} == {residue.value}" for residue in link.Residue),
        f"KIND_CALL == {trace.CALL} && KIND_RANGE_BEGIN == {trace.RANGE}",
        f"KIND_RANGE_END == {RANGE_END}",
        *(
            f"offsetof(struct link_header, {name}) == {getattr(link.Header, name).offset}"
            for name, _ in link.Header._fields_
        ),
        *(f"offsetof(struct link_record, {n}) == {RECORD.fields[n][1]}" for n in RECORD.names),
        f"offsetof(struct link, desk) == {link.DESK_OFFSET}",
        f"sizeof(struct desk) == {ctypes.sizeof(desk.RawDesk)}",
        *(
            f"offsetof(struct {theirs}, {name}) == {getattr(ours, name).offset}"
            for theirs, ours in DESK_STRUCTS.items()
            for name, _ in ours._fields_
        ),
        *(
            f"{kind.__name__.upper()}_{each.name} == {each.value}"
            for kind in (desk.Verb, desk.Order, desk.Fault, desk.Hitch)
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
