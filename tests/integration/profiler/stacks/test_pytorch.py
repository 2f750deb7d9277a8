"""The agent's hook in real PyTorch on the CPU, whose operators launch stand-in kernels."""

import importlib.util

import pytest

from gputop.analysis.report import analyse
from gputop.model.capture import Recipe
from gputop.model.trace import EventKind
from gputop.stacks.frames import find_module
from tests.fakes.machine import Machine
from tests.support.python_jobs import line_text, python_id, pythons, sites_by_name, start_job
from tests.support.tracing import failure_of, trace_of

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
    pytest.mark.xdist_group("pytorch hook"),
]

TRAINING = """
import os, threading, time, torch
from torch.utils.checkpoint import CheckpointFunction

class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.out = torch.nn.Linear(16, 4)

    def forward(self, x):
        return self.out(x)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = torch.nn.Linear(8, 16), Head()

    def forward(self, x):
        x = self.first(x)
        x = x.tanh()
        return self.head(x)

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        cuda.fake_kernel(b"custom", 1000)
        return gradient

net, batch, losses = Net(), torch.ones(32, 8), []

def forward():
    losses.append(net(batch).mean())

def backward():  # as on a GPU, by another thread
    thread = threading.Thread(target=losses.pop().backward)
    thread.start(), thread.join()

def update():  # torch.optim would take seconds to import the compiler
    with torch.profiler.record_function("Optimizer.step#SGD.step"), torch.no_grad():
        for weight in net.parameters():
            weight.add_(weight.grad, alpha=-0.01)
    net.zero_grad()

def step():
    forward(), backward(), update()

def steps(count, pause=0):
    for _ in range(count):
        step(), time.sleep(pause)

def custom():
    y = Twice.apply(net(batch))
    y.mean().backward()

def recompute():
    CheckpointFunction.apply(net.head, True, net.first(batch)).mean().backward()

def convolve():
    x, w = torch.ones(2, 3, 9, 9), torch.ones(5, 3, 3, 3, requires_grad=True)
    torch.nn.functional.conv2d(x, w, stride=2).mean().backward()

def odd_tensors():
    torch.ones([2] * 7, dtype=torch.bfloat16).tanh()
    torch.ones(3, 3).to_sparse().tanh()

def fork():
    if not (child := os.fork()):
        os._exit(forward() or 0)
    return os.waitpid(child, 0)[1]

# First calls load code, which can take longer than the agent waits for a heartbeat.
custom(), recompute(), convolve(), odd_tensors(), net.zero_grad()
steps(1)
"""
VARIABLES = {"FAKE_OPERATORS": "1", "PYTHONWARNINGS": "ignore", "KINETO_LOG_LEVEL": "9"}
FIRST, TANH, OUT = "x = self.first(x)", "x = x.tanh()", "return self.out(x)"


@pytest.fixture(scope="module", params=pythons("GPUTOP_TEST_PYTORCHES"), ids=python_id)
def job(request, built, tmp_path_factory):
    machine = Machine(built, tmp_path_factory.mktemp("torch"))
    try:
        yield (job := start_job(machine, TRAINING, request.param, **VARIABLES))
        job.finish()
    finally:
        machine.close()


def capture(job, *orders, **recipe):
    return trace_of(job, *orders, stop_after_orders=True, recipe=Recipe(**recipe))


def describe(sites):
    return [(line_text(s), *find_module(s.frames), s.operator.name, s.is_backward) for s in sites]


def assert_step_is_linked(sites):
    assert describe(sites["addmm"][:2]) == [
        (FIRST, "Net", "Linear", "aten::addmm", False),
        (OUT, "Head", "Linear", "aten::addmm", False),
    ]
    assert describe(sites["mm"][:3]) == [
        *[(OUT, "Head", "Linear", "aten::mm", True)] * 2,
        (FIRST, "Net", "Linear", "aten::mm", True),
    ]
    assert describe(sites["tanh_backward"][:1]) == [
        (TANH, "Net", None, "aten::tanh_backward", True)
    ]


def test_forward_and_backward_kernels_have_their_line_module_and_operator(job):
    trace = capture(job, "step()")
    assert_step_is_linked(sites := sites_by_name(trace))
    # The engine sums a bias's gradient outside the node.
    assert [line_text(s) for s in sites["sum"] if s.is_backward] == [OUT, FIRST]
    assert sites["tanh"][0].frames[0].function == "Net.forward"
    report = analyse(trace)
    assert [total.name for total in report.ranges] == ["Optimizer.step#SGD.step"]
    for totals in (report.lines, report.modules, report.shapes):
        assert sum(total.gpu_us for total in totals) == report.gpu_time_us
    assert all(total.file == job.script for total in report.lines)
    assert {total.name: total.calls for total in report.operators}["aten::mm"] == 3
    assert trace.info.notes == ()


def test_a_gradient_is_accumulated_at_the_line_that_made_it(job):
    sites = sites_by_name(capture(job, *["forward()", "backward()"] * 2, "net.zero_grad()"))
    assert [(line_text(s), s.is_backward) for s in sites["add_"]] == [
        *[(OUT, True)] * 2,
        *[(FIRST, True)] * 2,
    ]


def test_a_pass_whose_forward_came_before_the_window_takes_the_lines_of_the_next(job):
    job.order("forward()")
    sites = sites_by_name(capture(job, "backward()", "update()", "steps(2)"))
    assert len(sites["mm"]) == 9
    assert_step_is_linked(sites)


def test_with_no_later_pass_like_it_nothing_is_guessed(job):
    job.order("forward()")
    sites = sites_by_name(capture(job, "backward()", "convolve()", "convolve()", "net.zero_grad()"))
    assert describe(sites["mm"]) == [(None, None, None, "aten::mm", True)] * 3


def test_python_in_the_backward_pass_lies_inside_its_forward_line(job):
    sites = sites_by_name(capture(job, "custom()", "recompute()", "net.zero_grad()"))
    (custom,) = sites["custom"]
    lines = [frame.text for frame in custom.frames if frame.file == job.script]
    assert lines == ['cuda.fake_kernel(b"custom", 1000)', "y = Twice.apply(net(batch))"]
    assert describe(sites["addmm"][-1:]) == [(OUT, "Head", "Linear", "aten::addmm", True)]
    assert describe(sites["mm"][-2:-1]) == [(OUT, "Head", "Linear", "aten::mm", True)]


def test_shapes_types_and_flops(job):
    trace = capture(job, "step()", "convolve()", "odd_tensors()", shapes=True)
    if job.order("torch.__version__ < '2.2'"):
        assert "No shapes" in trace.info.notes[0]
        return
    totals = {(total.operator, total.shapes): total for total in analyse(trace).shapes}
    product = totals["aten::addmm", ((16,), (32, 8), (8, 16))]
    assert (product.dtype, product.calls, product.tflops) == ("float32", 1, 0.008)
    gradient = totals["aten::mm", ((32, 4), (4, 16))]  # two kernels of 1 µs
    assert (gradient.calls, gradient.launch_count, gradient.tflops) == (1, 2, 0.002)
    assert totals["aten::tanh", ((2,) * 7,)].dtype == "bfloat16"
    (convolution,) = sites_by_name(trace)["convolution_backward"]
    assert convolution.operator.flops == 2 * (2 * 5 * 4 * 4) * (3 * 3 * 3)


def test_shapes_make_autograd_copy_no_gradient(job):
    source = (
        "[w := torch.ones(3, requires_grad=True), seen := [], "
        "w.register_hook(lambda g: seen.append(g.data_ptr())), (w * 2).sum().backward(), "
        "seen[0] == w.grad.data_ptr()][-1]"
    )
    answers = []
    recipe = Recipe(shapes=True)
    trace_of(
        job, during=lambda: answers.append(job.order(source)), stop_after_orders=True, recipe=recipe
    )
    assert answers == [job.order(source)] == [1]


def test_iterations_are_whole_and_exactly_so_many(job):
    job.order("forward()")
    trace = trace_of(job, "backward()", "update()", "steps(5)", recipe=Recipe(iterations=3))
    sites = sites_by_name(trace)
    assert [len(sites[name]) for name in ("addmm", "mm", "add_")] == [6, 9, 12]
    assert trace.names[trace.name[0]] == "addmm"
    assert (trace.host.kind == EventKind.RANGE).sum() == 3
    assert trace.info.warnings == ()


def test_work_that_begins_as_tracing_stops_is_no_part_of_the_iterations(job):
    job.order("os.environ.update(FAKE_DISABLE_MS='600')")
    trace = trace_of(job, "steps(2)", "time.sleep(0.3)", "steps(1)", recipe=Recipe(iterations=1))
    job.order("os.environ.update(FAKE_DISABLE_MS='0')")
    assert len(sites_by_name(trace)["addmm"]) == 2


def test_too_few_iterations_are_said(job):
    recipe = Recipe(iterations=5, wait_s=1)
    assert "Only 2 of 5" in trace_of(job, "steps(3)", recipe=recipe).info.warnings[0]
    assert failure_of(job, "steps(1)", recipe=recipe).code == "no_iterations"


def test_the_window_extends_to_three_of_the_optimizers_steps(job):
    options = {"recipe": Recipe(whole_steps=True), "has_steps": lambda _: True}
    trace = trace_of(job, during=lambda: job.send("steps(5, 0.4)"), seconds=0.1, **options)
    job.answer()
    assert len(sites_by_name(trace)["tanh"]) == 4


def test_a_window_that_opens_in_a_stall_shows_the_stall_that_follows_a_burst_of_steps(job):
    options = {"recipe": Recipe(whole_steps=True), "has_steps": lambda _: True}
    burst = "time.sleep(0.3) or steps(4)"
    trace = trace_of(job, during=lambda: job.send(burst), seconds=0.5, **options)
    job.answer()
    assert trace.info.end_ns - trace.start.min() > 0.45e9


def test_the_hook_is_gone_afterwards_and_a_forked_child_is_unharmed(job):
    # There are then as many callbacks as before, and so a RecordFunction holds one.
    count = (
        "[lib := __import__('ctypes').CDLL('libtorch_cpu.so'), "
        "f := (__import__('ctypes').c_uint32 * 256)(), "
        "lib._ZN2at14RecordFunctionC1ENS_11RecordScopeE(f, 0), f[4]][-1]"
    )
    answers = []
    trace_of(
        job,
        "step()",
        during=lambda: answers.extend(map(job.order, (count, "fork()"))),
        stop_after_orders=True,
    )
    assert [*answers, job.order(count)] == [2, 0, 1]


def test_a_job_that_has_run_its_own_profiler_gets_lines_without_the_subscription(machine):
    job = start_job(machine, TRAINING, **VARIABLES)
    job.order("(profiler := torch.profiler.profile()).start() or profiler.stop()")
    job.order("cupti.cuptiSubscribe(bytes(bytearray(8)), None, None)")
    trace = capture(job, "step()")
    assert "torch.profiler" in trace.info.lasting_cost
    assert_step_is_linked(sites := sites_by_name(trace))
    assert [line_text(s) for s in sites["sum"] if s.is_backward] == [OUT, FIRST]
    assert {total.name: total.calls for total in analyse(trace).operators}["aten::mm"] == 3
    assert job.order("cupti.fake_cupti_external_ids() + cupti.fake_cupti_kinds()") == 0
    job.finish()
