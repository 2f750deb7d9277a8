"""The lines of a graph that real PyTorch's operators filled before the capture, under `run`."""

import importlib.util

import pytest

from gputop.analysis.report import analyse
from gputop.profiler.agent.shared_memory import AgentState
from gputop.profiler.inject import attach, preload
from gputop.stacks.frames import find_module
from tests.fakes.machine import Machine, wait_for
from tests.support.python_jobs import line_text, sites_by_name, start_job
from tests.support.tracing import header_of, trace_of

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
    pytest.mark.xdist_group("pytorch graphs"),
]

GRAPHS = """
import ctypes, os, threading, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def forward(self, x):
        x = self.layer(x)
        return x.tanh()

class Custom(torch.autograd.Function):
    @staticmethod
    def forward(context, name):
        cuda.fake_kernel(name, 1000)
        return batch.tanh()

net, batch, losses, built = Net(), torch.ones(4, 8, requires_grad=True), [], {}

def build(*parts, edit=None):
    assert graphs.capture_begin() == 0
    for part in parts:
        part()
    built[parts] = ctypes.c_void_p()
    return graphs.capture_end(ctypes.byref(built[parts]), edit)

def replay(*parts):
    cuda.cuGraphLaunch(built[parts])

def aside(function):
    thread = threading.Thread(target=function)
    thread.start(), thread.join()

def forward():
    losses.append(net(batch).mean())

def backward():
    aside(lambda: (cuda.fake_join_capture(), losses.pop().backward()))
    net.zero_grad()
    batch.grad = None

def bare():
    cuda.fake_kernel(b"bare", 1000)

def loader():
    aside(lambda: batch.detach().clone())

def custom():
    Custom.apply(b"custom")

def resized():
    Custom.apply(b"resized")

def copy():
    Custom.apply(b"memcpy128")

def nested():
    Custom.apply(b"nested")

class Compiled(torch.autograd.Function):  # as under torch.compile, a graph for its backward pass
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        replay(custom) if (custom,) in built else build(custom)

def compiled():
    loss = Compiled.apply(batch).mean()
    aside(loss.backward)

class Held(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        meeting.wait(), meeting.wait()

meeting = threading.Barrier(2)

def beside_other_training():
    thread = threading.Thread(target=lambda: Held.apply(batch).mean().backward())
    thread.start(), meeting.wait()
    bare()
    meeting.wait(), thread.join()

def abandon():
    graphs.capture_begin()
    cuda.cuStreamEndCapture(1, ctypes.byref(ctypes.c_void_p()))
    net(batch)

def fork():
    if not (child := os.fork()):
        os._exit(forward() or 0)
    assert os.waitpid(child, 0)[1] == 0

def count_callbacks():
    function = (ctypes.c_uint32 * 256)()
    ctypes.CDLL("libtorch_cpu.so")._ZN2at14RecordFunctionC1ENS_11RecordScopeE(function, 0)
    return function[4]

def count_open_memories():
    paths = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    return sum(os.path.islink(path) and os.readlink(path).endswith("/mem") for path in paths)

forward(), losses.pop().backward(), net.zero_grad(), custom()
batch.grad = None
"""
LAYER, TANH, REPLAY = "x = self.layer(x)", "return x.tanh()", "cuda.cuGraphLaunch(built[parts])"


def start(machine, **variables):
    variables |= {"FAKE_OPERATORS": "1", "FAKE_GRAPHS": "1", "PYTHONWARNINGS": "ignore"}
    variables[preload.CUDA_INJECTION_ENV] = str(attach.AGENT_PATH)
    return start_job(machine, GRAPHS, **variables)


@pytest.fixture(scope="module")
def job(built, tmp_path_factory):
    machine = Machine(built, tmp_path_factory.mktemp("graphs"))
    try:
        yield (job := start(machine))
        job.finish()
    finally:
        machine.close()


def capture(job, *orders):
    trace = trace_of(job, *orders, stop_after_orders=True)
    # No graph is recorded until the agent is idle.
    wait_for(lambda: header_of(job).state == AgentState.IDLE)
    return trace


def lines(job, *orders):
    sites = sites_by_name(capture(job, *orders))
    return {name: [line_text(site) for site in found] for name, found in sites.items()}


def test_nodes_keep_their_line_module_and_operator_through_captures_and_later_graphs(job):
    assert job.order("build(forward)") == job.order("cupti.fake_cupti_attached()") == 0
    assert (job.order("count_callbacks()"), job.order("count_open_memories()")) == (1, 0)
    for _ in range(3):
        sites = sites_by_name(capture(job, "replay(forward)", "custom()"))
        found = [sites[name][0] for name in ("addmm", "tanh")]
        assert [(line_text(s), *find_module(s.frames), s.operator.name) for s in found] == [
            (LAYER, "Net", "Linear", "aten::addmm"),
            (TANH, "Net", None, "aten::tanh"),
        ]
        job.order("build(custom, forward)")


@pytest.mark.parametrize("graphs", [["forward, backward"], ["forward", "backward"]])
def test_a_captured_backward_pass_has_its_forward_lines(job, graphs):
    for parts in graphs:
        job.order(f"build({parts})")
    trace = capture(job, *(f"replay({parts})" for parts in graphs))
    sites = sites_by_name(trace)
    found = [*sites["tanh_backward"], *sites["mm"], sites["sum"][-1]]
    assert [(line_text(s), s.is_backward) for s in found] == [(TANH, True), *[(LAYER, True)] * 3]
    products = next(total for total in analyse(trace).operators if total.name == "aten::mm")
    assert (products.calls, products.launch_count) == (2, 4)


def test_a_graph_that_is_captured_inside_a_backward_node_takes_its_replays_forward_line(job):
    job.order("built.clear() or compiled()")
    (site,) = sites_by_name(capture(job, "compiled()"))["tanh"]
    texts = [frame.text for frame in site.frames if frame.file == job.script]
    assert (texts[0], texts[-1]) == ("return batch.tanh()", "loss = Compiled.apply(batch).mean()")
    assert (site.operator.name, site.is_backward) == ("aten::tanh", True)


def test_work_outside_any_operator_or_since_changed_has_the_line_of_the_replay(job):
    parts = "bare, loader, custom, resized, copy, bare"
    job.order(f"build({parts})")
    assert lines(job, f"replay({parts})") == {
        "bare": [REPLAY] * 2,
        "custom": ['Custom.apply(b"custom")'],
        "resized": [REPLAY],
        "memcpy128": ['Custom.apply(b"memcpy128")'],
        "tanh": ["return batch.tanh()"] * 3,
    }


def test_another_threads_backward_pass_gets_none_of_the_nodes(job):
    job.order("build(beside_other_training, custom)")
    found = lines(job, "replay(beside_other_training, custom)")
    assert (found["bare"], found["tanh"]) == ([REPLAY], ["return batch.tanh()"])


def test_a_graph_that_holds_another_or_was_edited_or_freed_gets_no_lines(job):
    job.order("build(forward, nested) or build(custom) or graphs.reset(built[custom,])")
    job.order("build(custom, custom, edit=cuda.fake_remove_first_node)")
    found = lines(job, "replay(forward, nested)", "replay(custom)", "replay(custom, custom)")
    assert {line for each in found.values() for line in each} == {REPLAY}


def test_the_hook_goes_even_if_the_end_of_a_capture_is_not_seen(job):
    job.order("abandon()")
    assert job.order("count_callbacks()") == 1
    job.order("build(fork, forward)")
    assert lines(job, "replay(fork, forward)")["addmm"] == [LAYER]


def test_a_capture_may_begin_and_end_while_a_graph_is_built(job):
    end = "graphs.capture_end(ctypes.byref(built.setdefault((), ctypes.c_void_p())), None)"
    job.order("build(forward) or graphs.capture_begin() or forward()")
    found = lines(job, "custom()", end, "replay()", "replay(forward)")
    assert (found["addmm"], found["custom"]) == ([REPLAY, LAYER], ["cuda.fake_kernel(name, 1000)"])
    capture(job, "replay(forward)", "graphs.capture_begin()")
    job.order(f"forward() or {end}")
    assert lines(job, "replay()", "replay(forward)")["addmm"] == [REPLAY, LAYER]


def test_recording_stops_once_it_has_taken_its_time_from_the_job(machine):
    job = start(machine, FAKE_COUNT_MS="10")
    job.order("build(custom)")
    job.order("any(build(forward) for _ in range(12))")
    found = lines(job, "replay(custom)", "replay(forward)")
    assert (found["custom"], found["addmm"]) == (['Custom.apply(b"custom")'], [REPLAY])
    assert job.order("count_callbacks()") == 1
    job.finish()


def test_graphs_that_cupti_gives_one_id_do_not_take_each_others_lines(machine):
    job = start(machine, FAKE_ONE_ID="1")
    job.order("build(forward) or build(custom)")
    found = lines(job, "replay(forward)", "replay(custom)")
    assert {line for each in found.values() for line in each} <= {REPLAY, None}
    job.finish()


def test_with_no_lines_nothing_is_recorded(machine):
    job = start(machine, **{preload.NO_LINES_ENV: "1"})
    job.order("build(forward)")
    assert lines(job, "replay(forward)")["addmm"] == [REPLAY]
    job.finish()
