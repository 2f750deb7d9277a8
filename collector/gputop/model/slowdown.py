"""What is known of a job that has slowed down. Field names are the JSON keys."""

from collections.abc import Sequence

import msgspec

from gputop.base.enums import StrEnum
from gputop.model.stacks import Frame


class Figure(StrEnum):
    """What a job's speed is judged by."""

    STEP_TIME = "step_ms"
    SM_ACTIVITY = "sm_active_pct"
    UTILIZATION = "utilization_pct"


def name_job(pids: Sequence[int]) -> str:
    return f"The job of process {pids[0]}" if len(set(pids)) > 1 else f"Process {pids[0]}"


class Slowdown(msgspec.Struct, frozen=True, kw_only=True):
    """A lasting fall in a job's speed. All after `uid` is shown only to its owner and to root."""

    fall_pct: float
    pids: tuple[int, ...]
    uid: int | None = None
    figure: Figure | None = None
    before: float | None = None  # the figure's usual value
    after: float | None = None
    where: Frame | None = None  # the line that the captures blame
    before_file: str | None = None
    after_file: str | None = None
    not_captured: str | None = None  # why, if captures were asked for

    def describe_for_others(self) -> str:
        return f"{name_job(self.pids)} slowed down by about {self.fall_pct:.0f}%."
