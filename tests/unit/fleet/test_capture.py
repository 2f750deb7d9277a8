"""How long a capture on several hosts waits for its ranks."""

import pytest

from gputop.base.units import SECOND
from gputop.fleet.capture import RankCapture, _ready_timeout_ns
from gputop.model.capture import CaptureStage


@pytest.mark.parametrize(
    ("other", "seconds"), [(CaptureStage.READY, 15.25), (CaptureStage.POLLING, 7), (None, 7)]
)
def test_a_drain_check_is_awaited_unless_a_rank_is_pytorchs_or_silent(other, seconds):
    ranks = [RankCapture("a", None, stage=stage) for stage in (CaptureStage.PREPARING, other)]
    assert _ready_timeout_ns(ranks, SECOND // 2) == seconds * SECOND
