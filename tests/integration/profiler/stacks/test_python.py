"""The agent reads the real frames of each CPython, around launches of the stand-in driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gputop.analysis.report import analyse
from gputop.model.capture import Recipe
from gputop.model.trace import EventKind
from gputop.stacks.frames import GARBAGE_COLLECTOR
from tests.fakes.machine import ROOT
from tests.support.compiler import assert_claims
from tests.support.python_jobs import line_text, python_id, pythons, sites_by_name, start_job
from tests.support.tracing import trace_of

each_python = pytest.mark.parametrize("python", pythons(), ids=python_id)

# Each launch also notes the traceback that Python itself gives.
EVERY_KIND_OF_FRAME = """
import asyncio, json, sys, threading
expected = {}

def launch(name):
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    expected[name] = frames
    kernel(name)

class Thing:
    def __init__(self, name):
        launch(name)

    @property
    def value(self):
        return launch(
            "property"
        )

    def __del__(self):
        launch("destructor")

def generator():
    yield launch("generator")

async def coroutine():
    await asyncio.sleep(0)
    launch("coroutine")

def größe_数据_𠀀():
    launch("unicode")

def raising():
    try:
        raise ValueError
    except ValueError:
        launch("handler")
    finally:
        launch("finally")

far = "def far():\\n" + "    x = [1, 2, 3] * 4\\n" * 300 + "\\n" * 500 + "    launch('far')\\n"
exec(compile(far, "/made/up/ü.py", "exec"))

def run():
    for _ in range(40):  # so that Python specialises the calls
        Thing("constructor").value
    list(generator())
    [launch("comprehension") for _ in "a"]
    sorted("a", key=lambda _: launch("lambda"))
    asyncio.run(coroutine())
    größe_数据_𠀀(), raising(), far()
    thread = threading.Thread(target=launch, args=["thread"])
    thread.start(), thread.join()
    with open("expected.json", "w") as file:
        json.dump(expected, file)
"""


@each_python
def test_every_frame_is_as_python_itself_reports_it(machine, python):
    job = start_job(machine, EVERY_KIND_OF_FRAME, python)
    trace = trace_of(job, "run()", stop_after_orders=True)
    found = {
        name: [[f.function.rpartition(".")[2], f.file, f.line] for f in sites[-1].frames[2:]]
        for name, sites in sites_by_name(trace).items()
    }
    assert found == json.loads((machine.folder / "expected.json").read_text())
    assert (len(found), trace.info.notes) == (12, ())
    job.finish()


MODULES = """
class Module:
    def _wrapped_call_impl(self):
        kernel(type(self).__name__)

class Copy:
    def _wrapped_call_impl(self):
        kernel(type(self).__name__)

modules = [type(name, (base,), {})() for name, base in zip("ABCD", [Module, Module, Copy, Copy])]

def run():
    for module in modules * 3:
        module._wrapped_call_impl()
"""


@each_python
def test_modules_that_one_line_calls_are_told_apart(machine, python):
    job = start_job(machine, MODULES, python)
    sites = sites_by_name(trace_of(job, "run()", stop_after_orders=True))
    modules = {name: [site.frames[1].module for site in found] for name, found in sites.items()}
    assert modules == {name: [name] * 3 for name in "ABCD"}
    job.finish()


HARD_TIMES = """
import os, sys, threading, time
sys.setrecursionlimit(5000)

def recurse(depth):
    return recurse(depth - 1) if depth else kernel("deep")

def compile_anew():
    for n in range(300):  # each is freed, and the next takes its place in memory
        exec(compile("\\n" * (n % 7) + f"kernel('made {n}')", f"/made/{n:03}.py", "exec"))

def churn(seconds):
    end = time.monotonic() + seconds
    def work():
        for _ in range(12):
            recurse(300)
            time.sleep(0.001)
    while time.monotonic() < end:
        thread = threading.Thread(target=work)
        thread.start(), thread.join()

def fork():
    if not (child := os.fork()):
        kernel("in the child")
        os._exit(len([fd for fd in os.listdir("/proc/self/fd") if is_memory(fd)]))
    return os.waitpid(child, 0)[1]

def is_memory(fd):
    return os.path.islink(path := f"/proc/self/fd/{fd}") and os.readlink(path).endswith("/mem")

def launch_for_ever():
    threading.Thread(target=churn, args=[60], daemon=True).start()
"""


@each_python
def test_deep_recursion_new_code_short_threads_and_forks(machine, python):
    job = start_job(machine, HARD_TIMES, python)
    orders = "recurse(3000)", "compile_anew()", "churn(0.2)"

    def fork():
        assert job.order("fork()") == 0

    sites = sites_by_name(trace_of(job, *orders, during=fork, stop_after_orders=True))
    assert {len(site.frames) for site in sites["deep"]} <= set(range(250, 257))
    assert {site.frames[1].function for site in sites["deep"]} == {"recurse"}
    for n in range(300):
        frame = sites[f"made {n}"][0].frames[1]
        assert (frame.file, frame.line) == (f"/made/{n:03}.py", n % 7 + 1)
    assert "in the child" not in sites
    assert job.order("sum(map(is_memory, os.listdir('/proc/self/fd')))") == 0
    job.finish()


@each_python
def test_a_job_may_exit_while_its_threads_launch(machine, python):
    job = start_job(machine, HARD_TIMES, python)
    orders = "launch_for_ever()", "time.sleep(0.1)"
    trace = trace_of(job, *orders, during=job.finish, seconds=30)
    assert "ended" in trace.info.warnings[0]


FROZEN_THREADS = """
import ctypes, os, threading, time
path = os.path.join(os.environ["FAKE_LIBRARIES"], "libfreeze.so")

def descend(depth):  # through generators, whose frames are on the heap
    yield next(descend(depth - 1)) if depth else ctypes.CDLL(path).launch_until_exit()

def freeze_threads(count):
    for depth in range(100, 100 + count):
        threading.Thread(target=next, args=[descend(depth)], daemon=True).start()
        time.sleep(0.01)
        ctypes.CDLL(path).freeze_in_agent()
"""


@each_python
def test_threads_that_are_in_mid_walk_as_python_ends_finish_unharmed(machine, python, pytestconfig):
    if pytestconfig.getoption("sanitize") == "thread":
        pytest.skip("this sanitizer delays signals, so none arrives in a walk")
    job = start_job(machine, FROZEN_THREADS, python)
    trace = trace_of(job, "freeze_threads(8)", during=job.finish, seconds=30)
    assert {site.frames[0].function for site in sites_by_name(trace)["daemon"]} == {"descend"}


@each_python
def test_the_offsets_are_those_of_pythons_own_headers(python, tmp_path):
    ask = "import sys, sysconfig; print(sys.version_info[1], sysconfig.get_path('include'))"
    minor, include = subprocess.check_output([python, "-c", ask], text=True).strip().split(" ", 1)
    if not Path(include, "Python.h").exists():
        pytest.skip("this Python has no headers")
    minor = int(minor)
    frame = "PyFrameObject" if minor < 11 else "_PyInterpreterFrame"
    members = {
        "thread_cframe": minor in (11, 12) and "PyThreadState, cframe",
        "thread_frame": "_PyCFrame, current_frame"
        if minor in (11, 12)
        else f"PyThreadState, {'frame' if minor < 11 else 'current_frame'}",
        "frame_caller": f"{frame}, {'f_back' if minor < 11 else 'previous'}",
        "frame_code": f"{frame}, {'f_code' if minor < 13 else 'f_executable'}",
        "frame_position": f"{frame}, "
        + ("f_lasti" if minor < 11 else "prev_instr" if minor < 13 else "instr_ptr"),
        "frame_owner": minor >= 11 and f"{frame}, owner",
        "frame_locals": f"{frame}, {'f_localsplus' if minor < 11 else 'localsplus'}",
        "code_file": "PyCodeObject, co_filename",
        "code_name": "PyCodeObject, co_name",
        "code_qualified_name": f"PyCodeObject, {'co_name' if minor < 11 else 'co_qualname'}",
        "code_first_line": "PyCodeObject, co_firstlineno",
        "code_line_table": f"PyCodeObject, {'co_lnotab' if minor < 10 else 'co_linetable'}",
    }
    values = [f"offsetof({member})" if member else "0" for member in members.values()]
    values += [
        "sizeof(PyCodeObject)" if minor < 11 else "offsetof(PyCodeObject, co_code_adaptive)",
        "sizeof(PyASCIIObject)",
        "sizeof(PyCompactUnicodeObject)",
    ]
    if minor < 13:
        values += ["offsetof(PyInterpreterState, gc)", "offsetof(GC, collecting)"]
    else:
        places = "interpreter_state.gc", "gc.collecting"
        values += [f"offsetof(_PyRuntimeState, debug_offsets.{place})" for place in places]
    layouts = ROOT / "collector/agent/stacks/python_layout.h"
    row = next(line for line in layouts.read_text().splitlines() if f"{{ {minor:2}," in line)
    numbers = row.strip(" {},\\").split(",")[1:]
    claims = [f"{value} == {number}" for value, number in zip(values, numbers, strict=True)]
    claims += [
        "offsetof(PyObject, ob_type) == PY_OBJECT_TYPE",
        "offsetof(PyASCIIObject, length) == PY_OBJECT_LENGTH",
        "offsetof(PyASCIIObject, state) == PY_STR_STATE",
        "offsetof(PyTypeObject, tp_name) == PY_TYPE_NAME",
        "offsetof(PyTypeObject, tp_basicsize) == PY_TYPE_BASIC_SIZE",
        "offsetof(PyBytesObject, ob_sval) == PY_BYTES_DATA",
        "offsetof(PyThreadState, interp) == PY_THREAD_INTERPRETER",
        f"{values[0] if minor in (11, 12) else values[1]} < PY_THREAD_HEAD_BYTES",
    ]
    claims += ["sizeof(PyThreadState) <= PY_THREAD_MAX_BYTES"] * (minor in (11, 12))
    claims += ["offsetof(PyCodeObject, co_version) == PY_CODE_VERSION"] * (minor >= 12)
    if minor < 13:
        claims += [
            "offsetof(GC, collecting) - offsetof(GC, generation0) == PY_GC_YOUNG_POINTER",
            "offsetof(GC, collecting) - offsetof(GC, generations) == PY_GC_YOUNG",
        ]
    private = "frame" if minor < 14 else "interpframe_structs"
    headers = ["Python.h", "frameobject.h" if minor < 11 else f"internal/pycore_{private}.h"]
    headers += ["internal/pycore_interp.h", "internal/pycore_runtime.h"]
    flags = f"-I{include}", "-DPy_BUILD_CORE", "-DGC=struct _gc_runtime_state", "-w"
    assert_claims(tmp_path, ["stddef.h", *headers, layouts], claims, *flags)


def test_a_free_threaded_python_gets_kernels_and_a_note(machine):
    if not (python := os.environ.get("GPUTOP_TEST_FREE_THREADED")):
        pytest.skip("GPUTOP_TEST_FREE_THREADED names no Python")
    job = start_job(machine, "", python, PYTHONMALLOC="default")
    trace = trace_of(job, "kernel('gemm')", stop_after_orders=True)
    report = analyse(trace)
    assert (report.kernel_count, report.lines) == (1, [])
    assert "cannot read this build of Python 3." in report.notes[-1]
    job.finish()


SLOW_HOST = """
import threading, time

def load():
    time.sleep(0.03)  # the slow line

def work():
    for _ in range(12):
        kernel("adam", 500_000)
        load()

def idle():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""


@each_python
def test_a_host_gap_has_the_line_at_which_the_feeding_thread_stood(machine, python):
    job = start_job(machine, SLOW_HOST, python)
    trace = trace_of(job, "idle()", "work()", stop_after_orders=True)
    (finding,) = analyse(trace).findings
    where = finding.where
    assert (finding.kind, where.file, where.line) == ("host_gap", job.script, 5)
    assert (where.function, where.text) == ("load", "time.sleep(0.03)  # the slow line")
    assert set(trace.host.kind) == {EventKind.FRAME}
    assert set(trace.host.thread) == {job.pid}
    job.finish()


GARBAGE = """
import gc, time
heap = [[] for _ in range(1_000_000)]

def work():
    for _ in range(6):
        kernel("adam", 500_000)
        gc.collect()
        time.sleep(0.02)
"""


@each_python
def test_a_sample_says_when_the_garbage_collector_runs(machine, python):
    job = start_job(machine, GARBAGE, python)
    trace = trace_of(job, "work()", stop_after_orders=True)
    stacks = {trace.stacks[site].frames for site in trace.host.stack.tolist()}
    assert {stack[1].text for stack in stacks if stack[0] == GARBAGE_COLLECTOR} >= {"gc.collect()"}
    assert "time.sleep(0.02)" in {stack[0].text for stack in stacks}
    job.finish()


def test_calls_that_free_memory_are_recorded_with_their_line_by_default(machine):
    job = start_job(machine, "def run():\n    kernel('gemm')\n    cuda.driver_call(245)\n")
    host = trace_of(job, "run()", stop_after_orders=True).host
    (call,) = np.flatnonzero(host.kind == EventKind.CALL)
    assert host.names[host.name[call]] == "cuMemFree_v2"
    assert line_text(host.stacks[host.stack[call]]) == "cuda.driver_call(245)"
    job.finish()


GRAPHS = """
import ctypes
graph, instance = ctypes.c_void_p(), ctypes.c_void_p()

def build():
    cuda.cuStreamBeginCapture_v2()
    kernel("first")
    kernel("second")
    cuda.cuStreamEndCapture(1, ctypes.byref(graph))
    cuda.cuGraphInstantiateWithFlags(ctypes.byref(instance), graph)

def replay():
    cuda.cuGraphLaunch(instance)
"""


def lines_of_graph(job, *orders):
    sites = sites_by_name(trace_of(job, *orders, stop_after_orders=True))
    return [
        next(frame.text for frame in site.frames if frame.file == job.script)
        for name in ("first", "second")
        for site in sites[name]
    ]


def test_a_graph_has_its_own_lines_if_it_was_built_in_the_window_and_else_its_replays(machine):
    job = start_job(machine, GRAPHS)
    assert lines_of_graph(job, "build()", "replay()") == ['kernel("first")', 'kernel("second")']
    assert lines_of_graph(job, "replay()") == ["cuda.cuGraphLaunch(instance)"] * 2
    job.finish()


def test_source_is_masked_and_an_edited_file_gives_only_its_line(machine):
    job = start_job(machine, "def run():\n    cuda.fake_kernel(b'k', 9); password = 'hunter2'\n")
    (site,) = sites_by_name(trace_of(job, "run()", stop_after_orders=True))["k"]
    assert line_text(site) == "cuda.fake_kernel(b'k', 9); password = '********'"
    Path(job.script).write_text("\nsomething_else()\n")
    (site,) = sites_by_name(trace_of(job, "run()", stop_after_orders=True))["k"]
    assert (site.frames[0].line, site.frames[0].text) == (2, None)
    job.finish()


def test_no_lines_records_kernels_alone(machine):
    job = start_job(machine, SLOW_HOST)
    trace = trace_of(job, "work()", stop_after_orders=True, recipe=Recipe(lines=False))
    assert (len(trace), trace.stack, trace.host) == (12, None, None)
    job.finish()


def test_endless_distinct_stacks_cost_lines_and_no_kernel_its_name(machine):
    source = """
        def run():
            for n in range(16_000):
                exec(compile("kernel('early')", f"/made/{n:05}.py", "exec"))
            kernel("late")
    """
    job = start_job(machine, source, sys.executable)
    trace = trace_of(job, "run()", stop_after_orders=True)
    sites = sites_by_name(trace)
    assert (len(sites["early"]), sites["late"][0].frames) == (16_000, ())
    assert sites["early"][0].frames[1].file == "/made/00000.py"
    assert "too many distinct stacks" in trace.info.notes[0]
    job.finish()
