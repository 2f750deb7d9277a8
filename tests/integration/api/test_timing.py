"""gputop.bench and gputop.trace, each in a Python of its own on the stand-in driver and CUPTI."""

import json
import sys
import textwrap

import pytest

PRELUDE = """
import ctypes, json, os, sys, threading, warnings
vars(os).pop("memfd_create", None)  # as in conda's Pythons
import pytest, gputop
cuda = ctypes.CDLL("libcuda.so.1")
cupti = ctypes.CDLL("libcupti.so.13")
warnings.simplefilter("ignore", DeprecationWarning)  # of fork
def kernel(name, us): cuda.fake_kernel(name.encode(), round(us * 1000))
def code_of(action):
    with pytest.raises(gputop.GputopError) as raised: action()
    return raised.value.failure.code
"""


@pytest.fixture
def python(machine):
    def run(source, **variables):
        environment = machine.environment | {"LD_LIBRARY_PATH": str(machine.built), **variables}
        program = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
        result = machine.run(program=program, env=environment)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout

    return run


def test_bench_gives_device_time_and_its_kernels_without_gaps_flushes_or_overlap(python):
    text = python("""
        def step():
            kernel("_Z4gemmPf", 20)
            cuda.fake_kernel_beside(b"copy_out", 5000)
            kernel("relu", 2), kernel("relu", 2)
        timing = gputop.bench(step, repeats=7, flush_l2=True)
        assert (timing.method, timing.samples_us, timing.spread_us) == ("cupti", (24.0,) * 7, 0)
        assert [(k.name, k.calls, k.median_us) for k in timing.kernels] == [
            ("gemm", 1, 20), ("copy_out", 1, 5), ("relu", 2, 2)]
        assert cuda.fake_flushes() == 7 and timing.launch_us > 0
        assert timing.quantiles_ms((0.5, 0.2, 0.8)) == [0.024] * 3

        def by_another_thread():
            thread = threading.Thread(target=kernel, args=("backward", 3))
            thread.start(), thread.join()
        assert gputop.bench(by_another_thread).median_us == 3

        compared = gputop.bench(lambda: kernel("tiny", 2), compare=True)
        assert compared.median_us == compared.compared["cupti"].median_us == 2
        assert compared.compared["events"].median_us > 1.99 < compared.compared["graph"].median_us
        print(compared)
    """)
    assert text.startswith("2 µs on the GPU")
    assert [line.split()[-1] for line in text.splitlines()[2:]] == [
        "METHOD",
        "cupti",
        "events",
        "graph",
    ]


def test_bench_many_spreads_candidates_over_gpus_and_keeps_going_past_a_bad_one(python):
    found = python(
        """
        def candidate(us):
            return lambda name: kernel(name, 60 / us)
        timings = gputop.bench_many(
            map(candidate, (1, 2, 0, 4, 5)), device=[0, "cuda:1"], setup=lambda gpu: f"on{gpu}")
        assert isinstance(timings[2].error, ZeroDivisionError)
        assert timings[2].quantiles_ms([0.5]) == [float("inf")]
        print(json.dumps([(t.median_us, t.device, [k.name for k in t.kernels]) for t in timings]))
        assert gputop.bench_many([]) == []
        """,
        FAKE_DEVICES="2",
    )
    assert json.loads(found) == [
        [60, 0, ["on0"]], [30, 1, ["on1"]], [None, None, []], [15, 1, ["on1"]], [12, 0, ["on0"]],
    ]  # fmt: skip


def test_with_another_profiler_bench_uses_events_and_says_so(python):
    note = python("""
        assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None) == 0
        with pytest.warns(RuntimeWarning, match="Another profiler") as caught:
            timing = gputop.bench(lambda: kernel("gemm", 50))
        assert caught[0].filename == "<string>"
        assert timing.method == "events" and timing.median_us >= 50
        assert code_of(gputop.trace().__enter__) == "profiler_busy"
        print(timing.notes[0])
    """)
    assert "CUDA events were used" in note


def test_after_a_graph_cupti_12_is_not_used_again(python):
    python(
        """
        assert gputop.bench(lambda: kernel("gemm", 50)).method == "cupti"
        cuda.driver_call(539), cuda.driver_call(496)  # begin and end a graph's capture
        with pytest.warns(RuntimeWarning, match="uses CUDA graphs"):
            assert gputop.bench(lambda: kernel("gemm", 50)).method == "events"
        assert code_of(gputop.trace().__enter__) == "graphs_old_cupti"
        """,
        FAKE_CUPTI_VERSION="28",
    )


def test_trace_records_the_block_and_saves_it(python, machine):
    python("""
        kernel("before", 1)
        with gputop.trace("own.json.gz") as recording:
            kernel("inside", 4), kernel("inside", 6)
            assert code_of(gputop.trace().__enter__) == "capture_running"
        assert [(k.name, k.calls, k.total_us) for k in recording.kernels] == [("inside", 2, 10)]
        assert "2 kernels, 10 µs" in repr(recording)
        with pytest.raises(KeyError), gputop.trace() as failed:
            kernel("last", 1), cuda.cuCtxSynchronize()
            raise KeyError
        assert failed.report.kernel_count == 1
        with gputop.trace() as forking:
            if not (child := os.fork()):
                sys.exit()
            os.waitpid(child, 0), kernel("later", 1)
        assert forking.report.kernel_count == 1
        with gputop.trace() as empty:
            pass
        assert "Nothing ran" in repr(empty)
    """)
    assert machine.json("report", "own.json.gz")["kernel_time_us"] == 10


def test_bad_arguments_and_idle_functions_are_refused(python):
    assert python("""
        work = lambda: kernel("gemm", 1)
        for wrong in ({"method": "fast"}, {"repeats": 0}, {"warmup": -1}, {"device": "cpu"}):
            pytest.raises(ValueError, gputop.bench, work, **wrong)
        pytest.raises(TypeError, gputop.bench, 3)
        pytest.raises(ZeroDivisionError, gputop.bench, lambda: 1 / 0)
        assert code_of(lambda: gputop.bench(work, device=4)) == "no_such_gpu"
        assert code_of(lambda: gputop.bench(work, device=-1)) == "no_such_gpu"
        assert code_of(lambda: gputop.bench(dict)) == "nothing_launched"
        assert code_of(lambda: gputop.bench(dict, method="graph")) == "not_capturable"
        assert code_of(lambda: gputop.bench(work, flush_l2=True)) == "cuda_error"
        print(gputop.bench(work).median_us)
    """, FAKE_FULL="1") == "1.0\n"  # fmt: skip


def test_without_cuda_the_cause_is_given(python, machine):
    folders = f"{machine.built}/bare-driver:{machine.built}"
    assert python(
        "print(code_of(lambda: gputop.bench(dict)))", LD_LIBRARY_PATH=folders
    ).split() == ["no_cuda"]


def test_an_agent_that_cannot_be_loaded_gives_the_loaders_reason(python):
    message = python("""
        from gputop.profiler.inject import attach
        attach.read_library = lambda path: b"not a library"
        with pytest.raises(gputop.GputopError) as raised, gputop.trace():
            pass
        print(raised.value.failure.code, raised.value)
    """)
    assert message.startswith("agent_not_loaded ")
    assert "file too short" in message


def test_a_trace_whose_folder_has_gone_is_saved_among_the_captures(python, machine):
    message = python("""
        os.mkdir("gone")
        with pytest.raises(gputop.GputopError) as raised, gputop.trace("gone/t.json.gz") as kept:
            kernel("inside", 4), os.rmdir("gone")
        assert (raised.value.failure.code, kept.report.kernel_count) == ("output_diverted", 1)
        assert code_of(gputop.trace("gone/t.json.gz").__enter__) == "output_unwritable"
        print(raised.value)
    """)
    (saved,) = machine.captures.iterdir()
    assert str(saved) in message
    assert machine.json("report", saved)["kernel_time_us"] == 4


def test_all_that_bench_creates_is_released_even_if_the_function_fails(python):
    made = python(
        """
        from gputop.api.timing import driver
        library, made = driver._libcuda(), []
        class Spy:
            def __getattr__(self, name):
                made.append(name)
                return getattr(library, name)
        driver._libcuda = Spy
        for method in ("cupti", "events", "graph"):
            for good_calls in (100, 3, 2):
                left = iter(range(good_calls))
                gputop.bench_many([lambda: kernel("gemm", 1 + next(left))], method=method,
                                  warmup=1, repeats=5, flush_l2=True, device=1)
        print(*made)
        """,
        FAKE_DEVICES="2",
    ).split()
    for create, release in {
        "cuCtxPushCurrent_v2": "cuCtxPopCurrent_v2",
        "cuMemAlloc_v2": "cuMemFree_v2",
        "cuEventCreate": "cuEventDestroy_v2",
        "cuStreamBeginCapture_v2": "cuStreamEndCapture",
        "cuGraphInstantiateWithFlags": "cuGraphExecDestroy",
    }.items():
        assert made.count(create) == made.count(release) > 0, create
