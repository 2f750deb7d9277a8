from msgspec.structs import replace

from gputop.model.gpu import GRAPHED_GPU_METRICS
from gputop.model.snapshot import Event
from gputop_tui.monitor.charts import CAPTURE_MARK, Chart, draw_sparkline
from gputop_tui.monitor.history_view import HistoryView
from tests.fakes.host import snapshot_at


def test_a_small_chart_moves_every_third_sample_and_at_once_for_a_capture():
    history, drawn = HistoryView(1.0), []

    def show(second, **changes):
        history.snapshot = replace(snapshot_at(second, 1, 1), **changes)
        history.add(history.snapshot)
        arguments = history, history.snapshot.gpus[0], GRAPHED_GPU_METRICS[0], 30
        return draw_sparkline(*arguments, 0), Chart(*arguments).draw(1)[0]

    for second in range(22):
        line, fresh = show(second)
        if not (drawn and line is drawn[-1]):
            assert line.segments == fresh.segments
        drawn.append(line)
    assert len(set(drawn[:4])) == 4  # a new screen fills at once
    assert len(set(drawn[10:22])) in (4, 5)
    for second in range(22, 25):
        capture = Event(history.snapshot.time + 1, "capture", "info", "")
        line, fresh = show(second, events=(capture,))
        assert line.segments == fresh.segments
        assert CAPTURE_MARK in "".join(segment.text for segment in line.segments)
