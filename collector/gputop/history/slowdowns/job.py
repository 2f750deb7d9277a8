"""Follows one job's speed by each of its figures, and tells of each turn once."""

from typing import NamedTuple

from gputop.history.slowdowns.level import BIN_S, LevelTracker, Stretch, Turn
from gputop.model.slowdown import Figure

_MAX_SAMPLE_S = 60
_SHARED_LATELY_S = 60
# A second tracker takes this many seconds for one. To it, a stall in every minute is part of the
# level: of the usual one if the job has always had them, and otherwise of a fall.
_SLOW_MOTION = 4


class FigureTurn(NamedTuple):
    turn: Turn
    figure: Figure
    time: float  # at which it began
    usual: Stretch | None = None  # these two are of a fall
    now: Stretch | None = None


class JobSpeed:
    """Once the job has a step time, its GPU's figures no longer count."""

    def __init__(self, now: float) -> None:
        self.last_time = self._binned_at = now
        self.has_steps = False
        self._sums: dict[Figure, list[float]] = {}  # of seconds, of the level and of the clock
        self._trackers: dict[tuple[Figure, int], LevelTracker] = {}
        self._no_sm_at = 0.0  # when it last had no SM activity of its own, the better figure

    def add(self, now: float, levels: dict[Figure, tuple[float, float]]) -> list[FigureTurn]:
        """Take a sample's level and clock for each figure."""
        seconds, self.last_time = min(now - self.last_time, _MAX_SAMPLE_S), now
        if Figure.STEP_TIME in levels and not self.has_steps:
            self.has_steps, self._sums, self._trackers = True, {}, {}
        if Figure.SM_ACTIVITY not in levels:
            self._no_sm_at = now
        for figure, (level, clock_mhz) in levels.items() if seconds > 0 else ():
            sums = self._sums.get(figure) or self._sums.setdefault(figure, [0, 0, 0])
            sums[:] = sums[0] + seconds, sums[1] + seconds * level, sums[2] + seconds * clock_mhz
        if now - self._binned_at < BIN_S - 0.5:
            return []
        bins, self._sums, self._binned_at = self._sums, {}, now
        turns = (
            self._add_bin(figure, scale, Stretch(now / scale, s / scale, level / s, clock / s))
            for scale in (1, _SLOW_MOTION)
            for figure, (s, level, clock) in bins.items()
        )
        return [turn for turn in turns if turn]

    def _add_bin(self, figure: Figure, scale: int, latest: Stretch) -> FigureTurn | None:
        if (tracker := self._trackers.get((figure, scale))) is None:
            tracker = self._trackers[figure, scale] = LevelTracker(figure is Figure.STEP_TIME)
        others = [each for each in self._trackers.values() if each is not tracker]
        is_explained = any(each.is_newly_slow for each in others) or (
            scale > 1 and self._trackers[figure, 1].is_in_routine
        )
        if is_explained:
            tracker.dismiss_dip()
        has_better = (
            figure is Figure.UTILIZATION and self.last_time - self._no_sm_at > _SHARED_LATELY_S
        )
        if not (turn := tracker.add(latest, may_fall=not (is_explained or has_better))):
            return None
        if fall := tracker.fall:
            return FigureTurn(turn, figure, fall.start * scale, fall.usual, fall.now)
        if any(each.fall for each in others):
            return None
        time = tracker.recovered_at * scale if turn is Turn.RECOVERED else self.last_time
        return FigureTurn(turn, figure, time)
