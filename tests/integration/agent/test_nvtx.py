"""The agent as the NVTX tool of a program that is built with NVIDIA's own NVTX."""

import os
import subprocess

import pytest

from gputop.formats.chrome.saved import load_capture
from tests.fakes.machine import CC, FAKES, ROOT
from tests.support.tracing import names


@pytest.fixture(scope="module")
def program(built, tmp_path_factory):
    headers = ROOT / ".cache/nvtx/nvidia/cu13/include"
    if not headers.exists() and not os.environ.get("CI"):
        pytest.skip("make test fetches NVIDIA's headers")
    path = tmp_path_factory.mktemp("nvtx") / "ranges"
    inputs = FAKES / "ranges.c", built / "libcuda.so.1", "-ldl"
    subprocess.run([*CC, "-Wall", "-Werror", "-isystem", headers, *inputs, "-o", path], check=True)
    return path


@pytest.fixture
def trace_program(machine, program):
    def run(*arguments):
        job = "env", f"LD_LIBRARY_PATH={machine.built}", program, *arguments
        result = machine.run("run", "--capture", "-o", "t.json", "--", *job)
        assert result.returncode == 0, result.stderr
        return load_capture(machine.folder / "t.json")

    return run


def test_ranges_of_every_kind_are_paired(trace_program):
    host = trace_program().host
    assert names(host) == ["step \\x1b[/x]", "started", "registered", "wide", "left open"]
    step, started, registered, wide, _ = host.end.tolist()
    assert registered < wide - 1_000_000 < wide <= step <= started
    assert set(host.thread) == {host.info.pid}


def test_ranges_with_a_name_each_leave_room_for_the_kernels_names(trace_program):
    trace = trace_program(20000)
    assert (names(trace), len(trace.host)) == (["last"], 80001)
    assert "(unnamed)" in trace.names
