"""The demo's jobs, and what each does to its GPU in the hours before the demo is opened.

The loads are those that were measured for such work on an H100 or an H200.
"""

import math
from pathlib import Path
from typing import NamedTuple

CAPTURE_DIR = Path(__file__).parent / "captures"
MINUTE, HOUR, GIB = 60, 3600, 1 << 30


class Load(NamedTuple):
    """A GPU's figures under one kind of work, and its process's use of a core."""

    utilization_pct: int
    sm_active_pct: float
    tensor_active_pct: float
    dram_active_pct: float
    power_w: float
    cpu_pct: float


IDLE = Load(0, 0, 0, 0, 118, 0)
SPINNING = Load(100, 18, 0, 0, 136, 100)
STARVED = Load(42, 36, 9, 23, 341, 46)
TRAINING = Load(91, 81, 20, 51, 590, 101)
SATURATED = Load(96, 87, 29, 58, 660, 103)


class Job(NamedTuple):
    """One process. Its times are seconds from the start of the hour in which the demo opens."""

    pid: int
    gpu: int
    user: str
    command: str
    gib: float
    started: float
    load: Load
    change: tuple[float, Load] | None = None  # a time, and its load from then on
    ended: float = math.inf
    final_gib: float | None = None  # to which its memory grows as it ends
    rank: int | None = None
    capture: str | None = None  # a file in CAPTURE_DIR

    @property
    def uid(self) -> int:
        return 61000 + USERS.index(self.user)

    @property
    def changed(self) -> float:
        return self.change[0] if self.change else math.inf

    def load_at(self, second: float) -> Load:
        return self.change[1] if self.change and second >= self.changed else self.load

    def memory_at(self, second: float) -> int:
        share = min(1, (second - self.started) / (self.ended - 5 * MINUTE - self.started))
        return round((self.gib + share * ((self.final_gib or self.gib) - self.gib)) * GIB)


USERS = "speech", "llm", "vision", "guest"
GPUS = (("NVIDIA H100 80GB HBM3", 79.6),) * 2 + (("NVIDIA H200", 140.4),) * 4
FIRST_SECOND = -11 * HOUR
_HUNG_AT = -2 * HOUR - 20 * MINUTE

SLOW = Job(4101, 0, "speech", "python3 slowing.py --data /nfs", 4.0, -9 * HOUR, TRAINING,
    change=(-5 * HOUR - 48 * MINUTE, STARVED), capture="slow_loader.json.gz")  # fmt: skip
CURED = Job(4188, 1, "speech", "python3 slowing.py --data /scratch", 4.0, -40 * MINUTE, TRAINING,
    capture="fast_loader.json.gz")  # fmt: skip
BUSY = Job(3725, 2, "llm", "python3 busy.py llama", 38.2, FIRST_SECOND, SATURATED,
    capture="eager_attention.json.gz")  # fmt: skip
WAITING_RANK = Job(3960, 3, "vision", "python3 train.py", 112.5, -10 * HOUR, SATURATED,
    change=(_HUNG_AT, SPINNING), rank=0)  # fmt: skip
STUCK_RANK = WAITING_RANK._replace(pid=3961, gpu=4, change=(_HUNG_AT, IDLE), rank=1)
NOTEBOOK = Job(3512, 5, "guest", "python3 -m ipykernel", 96.0, FIRST_SECOND, STARVED,
    change=(FIRST_SECOND + HOUR, IDLE))  # fmt: skip
LEAKY = Job(4030, 1, "llm", "python3 evaluate.py", 12.0, -9.5 * HOUR, TRAINING,
    ended=-3 * HOUR - 10 * MINUTE, final_gib=79.0)  # fmt: skip
JOBS = SLOW, CURED, BUSY, WAITING_RANK, STUCK_RANK, NOTEBOOK, LEAKY
