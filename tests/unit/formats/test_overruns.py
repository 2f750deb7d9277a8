import pytest

from gputop.analysis.report import analyse
from gputop.formats.chrome.writer import save_trace
from gputop.formats.file import read_file
from tests.support.chrome_files import document, kernel, on_host, opened
from tests.support.paths import DATA
from tests.support.profiler_files import rocprof_process, rocprof_text, warned
from tests.support.traces import in_a_row, trace

WARNING = "Impossible duration"
LONG_US = 2_000_000


def in_turn(count=40, **args):
    """Return kernels of 90 µs that begin every 100 µs."""
    return [kernel("k", 1000 + 100 * n, 90, correlation=n + 1, **args) for n in range(count)]


def with_calls(events, name):
    calls = [on_host(name, n + 1, 1, correlation=n + 1) for n in range(len(events))]
    return events + calls


def lengths_us(found):
    return ((found.end - found.start) // 1000).tolist()


def is_unchanged(folder, events):
    found = opened(folder, document(events))
    given = [event["dur"] for event in events if event["cat"] == "kernel"]
    return sorted(lengths_us(found)) == sorted(given) and not warned(found, WARNING)


def test_an_impossible_duration_does_not_become_the_result():
    (found,) = read_file(DATA / "cases/duration_overruns_stream.json")
    report = analyse(found)
    assert any(f"{WARNING}: 1 event " in warning for warning in report.warnings)
    assert (report.kernel_time_us, report.step.period_us) == (9700, 1000)
    assert report.kernels[0].name == "big_gemm"
    assert found.info.end_ns - found.info.start_ns == 9_980_000


@pytest.mark.parametrize("name", ["control_pdl_overlap", "gpu_clock_behind"])
def test_the_controls_get_no_warning(name):
    assert not warned(*read_file(DATA / f"cases/{name}.json"), WARNING)


@pytest.mark.parametrize("category", ["kernel", "gpu_memcpy"])
@pytest.mark.parametrize("stream", [0, 7])
def test_several_late_ends_in_a_row_are_all_mended(tmp_path, category, stream):
    events = [event | {"cat": category} for event in in_turn(stream=stream)]
    for event in events[5:9]:
        event["dur"] = LONG_US - event["ts"]
    found = opened(tmp_path, document(events))
    assert (lengths_us(found), warned(found, f"{WARNING}: 4 events")) == ([90] * 40, True)


def test_another_format_is_mended_too(tmp_path):
    runs = [(10**6 + n * 10**5, 10**6 + n * 10**5 + 90_000, "k") for n in range(20)]
    runs[3] = runs[3][0], 10**10, "k"
    (tmp_path / "t").write_text(rocprof_text(rocprof_process(runs)))
    (found,) = read_file(tmp_path / "t")
    assert (lengths_us(found), warned(found, WARNING)) == ([90] * 20, True)


def test_a_file_with_no_streams_is_left_alone(tmp_path):
    rows = [f"k,1,{10**6 + n * 10**5},{10**6 + n * 10**5 + 90_000}" for n in range(20)]
    header = "Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp"
    found = opened(tmp_path, "\n".join([header, "k,1,900000,2000900000", *rows, ""]).encode())
    assert (lengths_us(found)[0], warned(found, WARNING)) == (LONG_US, False)


@pytest.mark.parametrize(("nodes", "length_us"), [(40, LONG_US), (10, 90)])
def test_a_graphs_node_may_outlast_its_own_launch_but_not_later_ones(tmp_path, nodes, length_us):
    events = in_turn(**{"graph id": 1})
    for number, event in enumerate(events):
        event["args"]["correlation"] = number // nodes + 1
    events[2]["dur"] = LONG_US
    assert lengths_us(opened(tmp_path, document(events)))[2] == length_us


@pytest.mark.parametrize(
    ("call", "length_us"),
    [("cudaLaunchKernel", 100), ("cudaLaunchKernelExC", LONG_US), ("hipLaunchKernel", LONG_US)],
)
def test_a_kernel_that_runs_once_is_persistent_if_the_next_can_pass_it(tmp_path, call, length_us):
    events = in_turn()
    events[0] |= {"name": "server", "dur": LONG_US}
    assert lengths_us(opened(tmp_path, document(with_calls(events, call))))[0] == length_us


def test_kernels_that_begin_early_are_left_alone(tmp_path):
    events = in_turn()
    for event in events[5:12]:  # each waits for the one before it
        event["dur"] = 50_000
    for event in events[12:]:
        event["ts"] += 60_000
    assert is_unchanged(tmp_path, events)


def test_a_long_kernel_on_another_stream_or_context_is_left_alone(tmp_path):
    others = [kernel("k", 900, LONG_US, **{key: 9}) for key in ("stream", "context", "device")]
    assert is_unchanged(tmp_path, others + in_turn())


def test_a_queue_that_runs_kernels_side_by_side_is_left_alone(tmp_path):
    events = in_turn()
    events[1]["dur"] = LONG_US
    for event in events[::10]:
        event |= {"name": "beside", "dur": 800}
    assert is_unchanged(tmp_path, events)


def test_a_collective_may_wait_long_in_a_shared_queue(tmp_path):
    events = in_turn()
    for event in events[::10]:
        event["name"] = "ncclDevKernel_Generic"
    events[10]["dur"] = LONG_US
    assert is_unchanged(tmp_path, events)


def test_our_own_capture_is_read_as_it_was_saved(tmp_path):
    saved = trace([("k", 0, 10**9), *in_a_row("k" * 20)])
    (found,) = read_file(save_trace(saved, tmp_path / "t.json").path)
    assert found.end.tolist() == saved.end.tolist()
