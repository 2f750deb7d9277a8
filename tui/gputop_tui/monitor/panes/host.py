"""The host pane: one line of figures, or graphs of them."""

from gputop.base.units import format_bytes, format_throughput
from gputop.model.metrics import HOST_METRICS
from gputop_tui.charts import MIN_CHART_HEIGHT, MIN_CHART_WIDTH, draw_side_by_side
from gputop_tui.drawing.text import TextLine, title_rule
from gputop_tui.past import HistoryView
from gputop_tui.widgets.pane import Pane


class HostPane(Pane):
    def __init__(self, past: HistoryView) -> None:
        super().__init__()
        self._past = past

    def on_click(self) -> None:
        if self._past.snapshot:
            self.open_details(self._past.snapshot)

    def draw(self, width: int, height: int) -> list[TextLine]:
        if (host := self._past.snapshot) is None:
            return [title_rule("Host", [], width, False)]
        pairs = (
            ("net", "in", host.network_rx_bytes_per_s, "out", host.network_tx_bytes_per_s),
            ("disk", "read", host.disk_read_bytes_per_s, "write", host.disk_write_bytes_per_s),
        )
        facts = [
            f"{name} {one} {format_throughput(first):<6} {other} {format_throughput(second):<6}"
            for name, one, first, other, second in pairs
            if first is not None
        ]
        if host.load_average is not None:
            facts.append(f"load {host.load_average:.1f} on {host.cpu_count} cores")
        facts += [f"swap {format_bytes(host.swap_used_bytes)}"] * bool(host.swap_used_bytes)
        lines = [title_rule("Host", facts, width, False)]
        if height > MIN_CHART_HEIGHT:
            known = [metric for metric in HOST_METRICS[:4] if metric.of(host) is not None]
            graphs = [("", host, m) for m in known[: max(1, (width - 2) // MIN_CHART_WIDTH)]]
            lines += draw_side_by_side(self._past, graphs, len(graphs) or 1, width, height - 1)
        return lines
