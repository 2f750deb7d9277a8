"""Made-up evidence on the ranks of a job, as a collector would send it."""

from gputop.model.evidence import GpuEvidence, HostEvidence, RankEvidence, ThreadEvidence, Wait
from gputop.model.gpu import GpuState
from gputop.model.stacks import Frame

_TORCH = "/opt/venv/lib/python3.12/site-packages/torch"
_PLUMBING = tuple(
    Frame("Module._call_impl", f"{_TORCH}/nn/modules/module.py", n) for n in range(20)
)
MAIN = Frame("main", "/home/ml/train.py", 90, text="train(model, loader)")


def gpu(state, **figures):
    usual = {
        GpuState.WORKING: {"utilization_pct": 98, "sm_active_pct": 90, "power_w": 650},
        GpuState.IDLE: {"utilization_pct": 0, "sm_active_pct": 0, "power_w": 120},
    }.get(state, {"utilization_pct": 100, "sm_active_pct": 18, "power_w": 136})
    return GpuEvidence(state=state, **{"index": 0, "sm_clock_mhz": 1980} | usual | figures)


def rank(number, size, function="train", line=52, thread=None, **fields):
    """A rank at a line. `thread` has fields of its thread. With no size it is a process alone."""
    pid = 700 + number
    frames = (
        Frame(function, "/home/ml/train.py", line, text=f"{function}(batch)"),
        *_PLUMBING,
        MAIN,
    )
    usual = {
        "parent_pid": 600,
        "user": "ml",
        "command": "python train.py --config configs/70b.yaml",
        "job": "1000 4f1c09aa" if size else f"process {pid}",
        "rank": number if size else None,
        "world_size": size,
        "is_distributed": bool(size),
    }
    thread = ThreadEvidence(**{"pid": pid, "frames": frames} | (thread or {}))
    return RankEvidence(pid=pid, thread=thread, **usual | fields)


def waiting(number, size, call="all_reduce", line=52, asleep_s=240.0, **fields):
    """A rank that sleeps in a collective, as under Gloo."""
    thread = {"waits_on": Wait.COLLECTIVE, "call": call, "asleep_s": asleep_s}
    return rank(number, size, line=line, thread=thread, **fields)


def spinning(number, size, line=60, state=GpuState.SPINNING, spinning_s=None, **fields):
    """A rank that waits for its GPU, which waits in a collective, as under NCCL."""
    thread = {"waits_on": Wait.GPU, "is_running": True, "woke": True}
    fields = {"gpu": gpu(state, spinning_s=spinning_s), "cpu_pct": 200} | fields
    return rank(number, size, line=line, thread=thread, **fields)


def stuck(number, size, waits_on=Wait.SLEEP, asleep_s=240.0, thread=None, **fields):
    thread = {"waits_on": waits_on, "asleep_s": asleep_s} | (thread or {})
    return rank(number, size, "fetch_shard", 88, thread, **fields)


def working(number, size, thread=None, **fields):
    fields = {"gpu": gpu(GpuState.WORKING), "cpu_pct": 100, "peer_wait_pct": 60} | fields
    return rank(number, size, thread={"moved": True, "woke": True} | (thread or {}), **fields)


def host(*ranks, **fields):
    return HostEvidence(**{"host": "n1", "duration_s": 1.0} | fields, ranks=ranks)


def host_of_hung_job(number, hosts, culprit):
    """Eight ranks of a job in which one is stuck, and the rest spin at a few different lines."""
    size, numbers = 8 * hosts, range(8 * number, 8 * number + 8)
    place = {"local_ranks": (numbers[0], 8)}
    return host(
        *(
            stuck(n, size, gpu=gpu(GpuState.IDLE), **place)
            if n == culprit
            else spinning(n, size, 60 + n // 64, spinning_s=240, **place)
            for n in numbers
        )
    )
