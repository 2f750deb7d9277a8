"""The host pane: a line on its network, disk and load, and charts if there are rows for them."""

from collections.abc import Callable

from gputop.base.units import format_bytes, format_throughput
from gputop.model.snapshot import GRAPHED_HOST_METRICS, Snapshot
from gputop_tui.drawing.text import TextLine, title_rule
from gputop_tui.monitor.charts import MIN_CHART_HEIGHT, draw_side_by_side, max_charts_per_row
from gputop_tui.monitor.history_view import HistoryView
from gputop_tui.widgets.pane import Pane


class HostPane(Pane):
    def __init__(self, history: HistoryView, open_details: Callable[[Snapshot], None]) -> None:
        super().__init__()
        self._history = history
        self._open_details = open_details

    def on_click(self) -> None:
        if self._history.snapshot:
            self._open_details(self._history.snapshot)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if (host := self._history.snapshot) is None:
            return [title_rule("Host", [], width, focused=False)]
        rates = (
            ("net in", host.network_rx_bytes_per_s, "out", host.network_tx_bytes_per_s),
            ("disk read", host.disk_read_bytes_per_s, "write", host.disk_write_bytes_per_s),
        )
        notes = [
            f"{in_label} {format_throughput(inward):<6} {out_label} {format_throughput(outward):<6}"
            for in_label, inward, out_label, outward in rates
            if inward is not None
        ]
        if host.load_average is not None:
            notes.append(f"load {host.load_average:.1f} on {host.cpu_count} cores")
        if host.swap_used_bytes:
            notes.append(f"swap {format_bytes(host.swap_used_bytes)}")
        lines = [title_rule("Host", notes, width, focused=False)]
        if height > MIN_CHART_HEIGHT:
            metrics = [m for m in GRAPHED_HOST_METRICS[:4] if m.value(host) is not None]
            charts = [("", host, metric) for metric in metrics[: max_charts_per_row(width)]]
            lines += draw_side_by_side(self._history, charts, len(charts) or 1, width, height - 1)
        return lines
