"""A made-up host of any size, whose metrics depend only on the time. Its pids are nobody's."""

import math

import msgspec

from gputop.model.gpu import Gpu, MetricSource
from gputop.model.snapshot import Process, Snapshot
from gputop.service.server.collector import Collector
from gputop.sources.health.tracker import HealthTracker

START = 1_798_171_200
FIRST_PID = 5_000_000  # above any real one
GIB = 1 << 30
_JOBS = (
    ("ana", "81234", "python train.py --config configs/7b.yaml --resume"),
    ("ben", "81240", "vllm serve --tensor-parallel-size 2 --port 8000"),
    ("chi", None, "python -m ipykernel_launcher -f kernel-7.json"),
)
_GPM = MetricSource(
    "gpm", ("sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct")
)


def _job(gpu):
    return (0, 0, 0, 0, 1, 1, 2, 0)[gpu % 8]


def _load(gpu, second):
    if _job(gpu) == 2:
        return 0
    if _job(gpu) == 1:
        return 0.55 + 0.3 * math.sin(second / 7 + gpu) * math.cos(second / 17)
    return 0.15 if second % 45 < 4 else 0.96 + 0.03 * math.sin(second + gpu)


def _gpu(index, second, used):
    load = _load(index, second)
    active = load * (0.26 if index == 7 else 0.89)
    return Gpu(
        index,
        f"GPU-00000000-0000-0000-0000-{index:012x}",
        "NVIDIA H200",
        utilization_pct=round(100 * load),
        sm_active_pct=round(100 * active, 1),
        sm_occupancy_pct=round(48 * active, 1),
        tensor_active_pct=round(36 * active, 1),
        dram_active_pct=round(42 * active, 1),
        memory_used_bytes=used,
        memory_total_bytes=140 * GIB,
        memory_unaccounted_bytes=0,
        power_w=round(80 + 640 * active, 1),
        power_limit_w=700.0,
        temperature_c=round(32 + 36 * active + 20 * (index == 2)),
        sm_clock_mhz=1410 if index == 2 else 1980,
        memory_clock_mhz=3201,
        throttle_reasons=("thermal slowdown",) if index == 2 else (),
        pcie_rx_bytes_per_s=round(load * 1.2 * GIB),
        pcie_tx_bytes_per_s=round(load * 0.1 * GIB),
        pcie_generation=5,
        pcie_width=16,
        energy_j=second * 500.0,
        vendor="nvidia",
        source="nvml",
        other_sources=(_GPM,),
    )


def _process(number, gpus, count, second):
    gpu = number % gpus
    user, job, command = _JOBS[_job(gpu)]
    return Process(
        FIRST_PID + number,
        gpu,
        user,
        command,
        (118, 126, 31)[_job(gpu)] * GIB // math.ceil(count / gpus),
        round(100 * _load(gpu, second)),
        round(3 + 100 * _load(gpu, second), 1),
        7200.0 + second,
        start_ticks=number,
        type="compute",
        ram_bytes=6 * GIB,
        parent_pid=FIRST_PID - 1 - _job(gpu),
        slurm_job=job,
    )


def snapshot_at(second: int, gpus: int, count: int) -> Snapshot:
    processes = [_process(number, gpus, count, second) for number in range(count * bool(gpus))]
    used = [sum(p.gpu_memory_bytes for p in processes[gpu::gpus]) for gpu in range(gpus)]
    parents = enumerate(("torchrun --nproc-per-node 5 train.py", "bash serve.sh", "jupyter lab"))
    return Snapshot(
        time=START + second,
        host="node1",
        driver_version="580.95.05",
        cuda_version="13.0",
        cpu_pct=round(5 + 20 * _load(0, second), 1),
        ram_used_bytes=61 * GIB,
        ram_total_bytes=512 * GIB,
        cpu_count=64,
        load_average=9.5,
        network_rx_bytes_per_s=round(_load(4, second) * 90e6),
        network_tx_bytes_per_s=round(_load(4, second) * 4e6),
        disk_read_bytes_per_s=round(_load(0, second) * 400e6),
        disk_write_bytes_per_s=2 * GIB * (second % 45 < 4),
        gpus=tuple(_gpu(index, second, used[index]) for index in range(gpus)),
        processes=tuple(sorted(processes, key=lambda process: process.gpu)),
        ancestors=tuple(
            Process(FIRST_PID - 1 - n, user=_JOBS[n][0], command=command, start_ticks=0)
            for n, command in parents
        ),
    )


class MadeUpHost:
    """A source. Its clock moves by `step` seconds with each sample."""

    has_late_call = False

    def __init__(self, gpus, processes, step=1):
        self.size, self.step, self.second = (gpus, processes), step, 0
        self.xids = []
        self._health = HealthTracker(idle_after_s=120)

    def take(self):
        self.second += self.step
        xids, self.xids = [(gpu, START + self.second, xid) for gpu, xid in self.xids], []
        return self._health.annotate(snapshot_at(self.second, *self.size), xids)

    async def sample(self):
        return self.take()

    async def check_health(self):
        return True

    def close(self):
        pass


def recorded(gpus, processes, seconds):
    source = MadeUpHost(gpus, processes)
    return msgspec.json.Encoder().encode_lines([source.take() for _ in range(seconds)])


def collector_with_a_past(gpus, processes, seconds):
    """Return a collector with this many seconds of history. Its clock then stands still."""
    source = MadeUpHost(gpus, processes)
    collector = Collector(1, source)
    for _ in range(seconds):
        collector.history.add(snapshot := source.take())
        collector.event_log.add(snapshot.events)
    source.step = 0
    collector.sampler.latest = snapshot
    collector.sampler.publish_event(
        "capture", f"Process {FIRST_PID} was captured for 500 ms.", FIRST_PID, START + seconds - 12
    )
    collector.host = source
    return collector
