"""A trace with no kernels gets the advice of the profiler that wrote it, and no other's."""

from dataclasses import replace

import msgspec
import pytest

from gputop.analysis.report import analyse
from gputop.formats.chrome.writer import save_trace
from gputop.formats.file import read_file
from gputop.model.trace import EventKind, TraceFormat
from tests.support.chrome_files import document
from tests.support.profiler_files import rocprof_process, rocprof_text, write_tables, written
from tests.support.traces import in_a_row, trace

OF_JAX = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
NO_DISPATCHES = "CREATE TABLE rocpd_kernel_dispatch (id); CREATE TABLE kernels (id)"


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda path: written(path, document([])), "ProfilerActivity.CUDA. Asking for counters"),
        (lambda path: written(path, document([OF_JAX])), "JAX runs on the GPU"),
        (lambda path: write_tables(path, StringIds=[{"id": 1}]), "nsys profile"),
        (lambda path: write_tables(path, NO_DISPATCHES), "rocprofv3"),
        (lambda path: written(path, rocprof_text(rocprof_process([]))), "rocprofv3"),
        (lambda path: written(path, "Kernel_Name,Start_Timestamp,End_Timestamp\n"), "rocprofv3"),
    ],
    ids=["kineto", "jax", "nsight", "rocpd", "rocprof json", "rocprof csv"],
)
def test_each_profiler_has_its_own_advice(tmp_path, write, advice):
    (found,) = read_file(write(tmp_path / "t"))
    assert advice in found.info.warnings[-1]
    assert ("profiler_metrics" in found.info.warnings[-1]) == ("ProfilerActivity" in advice)


def test_a_report_does_not_show_the_format(tmp_path):
    """Nsight's and ROCm's formats are all OTHER, which would tell a user nothing."""
    (found,) = read_file(written(tmp_path / "t", rocprof_text(rocprof_process([(5, 9, "k")]))))
    reports = {
        msgspec.json.encode(analyse(replace(found, origin=replace(found.origin, format=format))))
        for format in TraceFormat
    }
    assert (found.origin.format, len(reports)) == (TraceFormat.OTHER, 1)


def test_a_capture_of_copies_alone_names_no_other_profiler(tmp_path):
    save_trace(trace(in_a_row(["Memcpy"] * 3, kind=EventKind.COPY)), tmp_path / "t")
    assert read_file(tmp_path / "t")[0].info.warnings == (
        "This trace holds no kernels, only 3 copies. The job ran no kernel while it was traced.",
    )
