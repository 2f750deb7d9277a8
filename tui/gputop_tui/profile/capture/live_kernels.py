"""The pane of live kernels: a process's top kernels, refreshed every second."""

import asyncio
import logging

from textual.timer import Timer

from gputop.base.units import SECOND, format_ns, format_rate
from gputop.errors.failure import Failure, GputopError
from gputop.model.capture import DEFAULT_LIVE_WINDOW_NS, CaptureInfo, CaptureStage, CaptureTarget
from gputop.model.kernel_rates import KernelRate, LiveKernels
from gputop.present.units import format_share, format_us
from gputop.service.client import Client
from gputop_tui.drawing.styles import BOLD, DIM, NEUTRAL, PLAIN, WARNING
from gputop_tui.drawing.text import TextLine, title_rule, wrap_paragraph
from gputop_tui.profile.capture.status import STAGE_LABELS
from gputop_tui.profile.kernel_format import format_kernel_name, share_bar_width
from gputop_tui.widgets.pane import ListPane

logger = logging.getLogger(__name__)

_STALE_TIMEOUT_S = 4.0
_STALE_TEXT = "These figures are old: the job may be suspended, hung or in a long kernel."


class LiveKernelsPane(ListPane):
    hints = ("l close", "↑↓ choose", "c capture", "enter details", "/ search", "z enlarge")

    def __init__(self) -> None:
        super().__init__()
        self.pid: int | None = None  # None while it is closed
        self.filter = ""
        self.paused = False
        self._latest: LiveKernels | None = None
        self._rows: list[KernelRate] = []
        self._stage = CaptureStage.ATTACHING
        self._final_warnings: list[str] = []
        self._stale_timer: Timer | None = None
        self._is_stale = False
        self._stop = asyncio.Event()
        self._streaming = asyncio.Lock()

    @property
    def has_ended(self) -> bool:
        return bool(self._final_warnings)

    def open(self, pid: int) -> None:
        self.close()
        self.pid = pid
        self.cursor = 0
        self._latest = None
        self._stage = CaptureStage.ATTACHING
        self._final_warnings = []
        self._stop = asyncio.Event()
        self.search("")

    def search(self, text: str) -> None:
        self.filter = text
        self._update_rows()
        self.redraw()

    def _update_rows(self) -> None:
        kernels = self._latest.kernels if self._latest else []
        self._rows = [k for k in kernels if self.filter.casefold() in k.raw_name.casefold()]

    def close(self) -> None:
        self.pid = None
        self._stop.set()

    async def wait_released(self) -> None:
        """Wait until the collector has let go of the last process."""
        async with self._streaming:
            return

    async def stream(self, client: Client, target: CaptureTarget) -> CaptureInfo | Failure | None:
        """Show kernels until the pane is closed or the job ends, and return how that ended.

        None means that the pane was closed before it began, or before it failed.
        """
        stop = self._stop

        def on_stage(_pid: int, stage: CaptureStage) -> None:
            if not stop.is_set():
                self._stage = stage
                self.redraw()

        def on_kernels(live: LiveKernels) -> None:
            if not stop.is_set():
                self._clear_stale()
                self._stale_timer = self.set_timer(_STALE_TIMEOUT_S, self._show_stale)
                if not (self.paused and self._latest):
                    self._show(live)

        async with self._streaming:
            if stop.is_set():
                return None
            try:
                ends = await client.live(
                    [target], DEFAULT_LIVE_WINDOW_NS, on_kernels, on_stage, stop
                )
                end = ends[target.pid]
            except GputopError as error:
                end = error.failure
            self._clear_stale()
        if isinstance(end, Failure) and stop.is_set():
            logger.debug("Live kernels of %d failed after their end: %s", target.pid, end.code)
            return None
        if isinstance(end, CaptureInfo) and not stop.is_set():
            self._final_warnings = list(end.warnings)
            self.redraw()
        return end

    def _clear_stale(self) -> None:
        self._is_stale = False
        if self._stale_timer:
            self._stale_timer.stop()

    def _show_stale(self) -> None:
        self._is_stale = True
        self.redraw()

    def _show(self, live: LiveKernels) -> None:
        """Show new rates. Below the first row, the cursor stays with its kernel."""
        name = self._rows[self.cursor].raw_name if 0 < self.cursor < self.row_count else None
        self._latest = live
        self._update_rows()
        self.select(next((n for n, k in enumerate(self._rows) if k.raw_name == name), self.cursor))

    def action_details(self) -> None:
        if self._rows:
            kernel = self._rows[self.cursor]
            summary = (
                f"{format_share(kernel.share_pct)} of kernel time, "
                f"{format_rate(kernel.calls_per_s)} calls a second, "
                f"{format_us(kernel.mean_us)} each"
            )
            fields = [("Figures", summary), ("Full name", kernel.raw_name)]
            self.post_message(self.ShowDetails(kernel.name, fields))

    def _draw_row(self, row: int, width: int) -> TextLine:
        kernel = self._rows[row]
        cursor, style = ("▸", self.cursor_style) if row == self.cursor else (" ", PLAIN)
        line = TextLine(" ").add(f"{cursor} {format_share(kernel.share_pct):>5}", style)
        fraction = kernel.share_pct / (self._rows[0].share_pct or 1)
        line.add(" ").add_bar(fraction, share_bar_width(width), NEUTRAL)
        line.add(f"{format_rate(kernel.calls_per_s):>10}{format_us(kernel.mean_us):>9}  ")
        name, suffix = format_kernel_name(kernel, self._rows, width - line.width - 1)
        return line.add(name, style).add(suffix, DIM)

    def draw(self, width: int, height: int) -> list[TextLine]:
        live = self._latest
        current = [_STALE_TEXT] if self._is_stale else live.warnings if live else []
        warnings = [
            line
            for text in self._final_warnings or current
            for line in wrap_paragraph(text, width, mark=("! ", WARNING))
        ]
        rows = self.visible_rows(height - len(warnings))
        notes = [str(self.pid), f"/{self.filter}" if self.filter else ""]
        if live:
            sampled = format_ns(round(live.sampled_us / 1000, -1) * SECOND / 1000)
            period = f"{'its' if self.has_ended else 'the'} last {live.windows} s"
            notes += f"{format_rate(live.kernels_per_s)} kernels/s", self.scroll_label(rows)
            notes.append(f"{sampled} sampled in {period}")
        lines = [title_rule("Live kernels", notes, width, self.active)]
        if live is None and not warnings:
            stage = STAGE_LABELS.get(self._stage, self._stage)
            return [*lines, TextLine(), TextLine(f"   {stage}…", BOLD)]
        if not self._rows:
            return lines + (warnings or wrap_paragraph("None matches.", width, DIM))
        bar = " " * share_bar_width(width)
        lines.append(TextLine(f"   SHARE {bar}   CALLS/S     MEAN  KERNEL", DIM))
        return lines + [self._draw_row(row, width) for row in rows] + warnings
