"""gputop.bench and gputop.trace with each framework. The argument names the check."""

import sys
import time
import warnings

import gputop


def near(value, expected, part=0.05, us=0.5):
    assert abs(value - expected) <= max(part * expected, us), (value, expected)


def three_ways(fn, name):
    print(timing := gputop.bench(fn, compare=True))
    assert timing.method == "cupti"
    assert name in timing.kernels[0].raw_name
    near(timing.compared["graph"].median_us, timing.median_us, 0.1, 3)
    events = timing.compared["events"]  # which also time the launch, while the GPU waits for it
    near(events.median_us, timing.median_us, 0.1, 15 + events.launch_us)
    return timing


def with_torch():
    import torch

    a = torch.randn(2048, 2048, device="cuda", requires_grad=True)
    with gputop.trace() as recording:
        for _ in range(7):
            a.detach().neg()
    print(recording)
    assert [kernel.calls for kernel in recording.kernels] == [7]
    with torch.no_grad():
        three_ways(lambda: a @ a, "gemm")
        warm, cold = (
            gputop.bench(a.sum, flush_l2=flush, device="cuda:0") for flush in (False, True)
        )
        print(warm, cold, sep="\n")
        assert cold.median_us > 1.1 * warm.median_us
        with torch.cuda.stream(torch.cuda.Stream()):
            three_ways(lambda: a @ a, "gemm")
    backward = gputop.bench(lambda: (a @ a).sum().backward())
    assert sum(k.calls for k in backward.kernels if "gemm" in k.raw_name) == 3, backward
    waits = gputop.bench(lambda: a.sum().item(), compare=True)
    print(waits)
    assert waits.compared["graph"].error.failure.code == "not_capturable"

    graph, b = torch.cuda.CUDAGraph(), a.detach()
    with torch.cuda.graph(graph):
        b.neg().abs()
    for _ in range(3):
        print(replay := gputop.bench(graph.replay))
        assert (replay.method, [k.calls for k in replay.kernels]) == ("cupti", [1, 1])

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        b.neg()
        torch.cuda.synchronize()
    assert any("neg" in event.name for event in profiler.events())
    with warnings.catch_warnings(record=True) as caught:
        print(fallback := gputop.bench(b.neg))
    assert fallback.method == "events"
    assert "Another profiler" in str(caught[0].message)


def with_triton():
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl
    timings = []

    def timer(call, quantiles):
        timings.append(gputop.bench(call, flush_l2=True))
        return timings[-1].quantiles_ms(quantiles)

    configs = [triton.Config({"BLOCK": 1 << n}) for n in (5, 8, 10, 12)]

    @triton.autotune(configs, key=["n"], do_bench=timer)
    @triton.jit
    def double(x, y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

    x = torch.randn(1 << 22, device="cuda")
    y = torch.empty_like(x)

    def launch():
        double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))

    launch()
    assert torch.equal(y, 2 * x)
    assert [timing.method for timing in timings] == ["cupti"] * 4
    assert double.best_config.kwargs["BLOCK"] > 32
    three_ways(launch, "double")
    # The agent lets go of CUPTI after 5 s, at a wait of ours if that is safe.
    for _ in range(650):
        launch()
        torch.cuda.synchronize()
        time.sleep(0.01)
    assert gputop.bench(launch).method == "cupti"


def with_cupy():
    import cupy

    x = cupy.ones(1 << 25, cupy.float32)
    first = gputop.bench(lambda: x + x)
    for _ in range(650):  # with no graph so far, CUPTI is detached meanwhile
        x + x
        cupy.cuda.Device().synchronize()
        time.sleep(0.01)
    near(three_ways(lambda: x + x, "cupy_add").median_us, first.median_us)
    timings = gputop.bench_many([cupy.negative, cupy.sum], device=[0], setup=lambda _: x)
    assert all(timing.median_us > 20 for timing in timings), timings
    assert "torch" not in sys.modules


def with_jax():
    import jax

    a = jax.numpy.ones((4096, 4096))
    square = jax.jit(lambda m: jax.numpy.tanh(m @ m))
    print(timing := gputop.bench(lambda: square(a), compare=True, device=jax.devices()[0]))
    assert timing.method == "cupti"
    assert 100 < timing.median_us < timing.compared["events"].median_us
    assert timing.compared["graph"].error
    with gputop.trace() as recording:
        square(a).block_until_ready()
    near(recording.report.kernel_time_us, timing.median_us, 0.2)


globals()[f"with_{sys.argv[1]}"]()
print("correct")
