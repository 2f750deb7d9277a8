"""A process's top kernels, refreshed every second."""

import asyncio

from textual.timer import Timer

from gputop.base.units import SECOND, format_ns, format_pct_of, format_rate
from gputop.errors.failure import Failure, GputopError
from gputop.model.capture import (
    DEFAULT_LIVE_WINDOW_NS,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
)
from gputop.model.kernel_rates import KernelRate, LiveKernels
from gputop.service.client import Client
from gputop_tui.drawing.text import (
    BOLD,
    DIM,
    NEUTRAL,
    PLAIN,
    SELECTED,
    WARNING,
    TextLine,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.profile.capture.status import STAGE_LABELS
from gputop_tui.profile.kernel_format import format_kernel_name, share_bar_width
from gputop_tui.widgets.pane import ListPane

_STALE_TIMEOUT_S = 4.0
_STALE_WARNING = (
    "These figures are old: the job has stopped answering. It may be suspended or hung."
)


class LiveKernelsPane(ListPane):
    HINTS = ("l close", "↑↓ choose", "c capture", "enter details", "/ search", "z enlarge")

    def __init__(self) -> None:
        super().__init__()
        self.pid: int | None = None  # None while it is hidden
        self.query_text = ""
        self.paused = False
        self._latest: LiveKernels | None = None
        self._stage = CaptureStage.ATTACHING
        self._ended: list[str] = []
        self._overdue: Timer | None = None
        self._late = False
        self._stop = asyncio.Event()
        self._following = asyncio.Lock()

    @property
    def _rows(self) -> list[KernelRate]:
        wanted = self.query_text.casefold()
        kernels = self._latest.kernels if self._latest else []
        return [kernel for kernel in kernels if wanted in kernel.raw_name.casefold()]

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def open(self, pid: int) -> None:
        self.close()
        self.pid, self._latest, self._stage, self._ended = pid, None, CaptureStage.ATTACHING, []
        self.cursor, self.query_text, self._stop = 0, "", asyncio.Event()
        self.redraw()

    def close(self) -> None:
        self.pid = None
        self._stop.set()

    async def released(self) -> None:
        """Wait until the collector has let go of the last process."""
        async with self._following:
            return

    async def follow(self, client: Client, target: CaptureTarget) -> CaptureInfo | Failure | None:
        """Until it is closed or the job ends. None if it was closed before it began."""
        stop = self._stop

        def on_stage(_: int, stage: CaptureStage) -> None:
            if not stop.is_set():
                self._stage = stage
                self.redraw()

        def on_kernels(live: LiveKernels) -> None:
            if not stop.is_set():
                self._expect_more(True)
            if not stop.is_set() and not (self.paused and self._latest):
                self._show(live)

        async with self._following:
            if stop.is_set():
                return None
            try:
                ends = await client.live(
                    [target], DEFAULT_LIVE_WINDOW_NS, on_kernels, on_stage, stop
                )
            except GputopError as error:
                ends = {target.pid: error.failure}
            self._expect_more(False)
        end = ends[target.pid]
        if not stop.is_set() and isinstance(end, CaptureInfo):
            self._ended = list(end.warnings)
            self.redraw()
        return None if stop.is_set() and isinstance(end, Failure) else end

    def _expect_more(self, expected: bool) -> None:
        def overdue() -> None:
            self._late = True
            self.redraw()

        if self._overdue:
            self._overdue.stop()
        self._late, self._overdue = (
            False,
            self.set_timer(_STALE_TIMEOUT_S, overdue) if expected else None,
        )

    @property
    def running(self) -> bool:
        return bool(self.pid and not self._ended)

    def _show(self, live: LiveKernels) -> None:
        """Below the first row, the cursor stays with its kernel."""
        chosen = [kernel.raw_name for kernel in self._rows[self.cursor :][:1] if self.cursor]
        self._latest = live
        places = (row for row, kernel in enumerate(self._rows) if kernel.raw_name in chosen)
        self.choose(next(places, self.cursor))

    def action_details(self) -> None:
        if rows := self._rows:
            kernel = rows[self.cursor]
            figures = (
                f"{format_pct_of(kernel.share_pct, 100)} of kernel time, {format_rate(kernel.calls_per_s)} calls "
                f"a second, {format_ns(kernel.mean_us * 1000)} each"
            )
            facts = [("Figures", figures), ("Full name", kernel.raw_name)]
            self.post_message(self.Details(kernel.name, facts))

    def _row(
        self, kernel: KernelRate, rows: list[KernelRate], chosen: bool, width: int
    ) -> TextLine:
        bar = share_bar_width(width)
        style = (SELECTED if self.active else BOLD) if chosen else PLAIN
        line = TextLine(" ").add(
            f"{'▸' if chosen else ' '} {format_pct_of(kernel.share_pct, 100):>5}", style
        )
        line.add(" ").add_bar(kernel.share_pct / (rows[0].share_pct or 1), bar, NEUTRAL)
        line.add(f"{format_rate(kernel.calls_per_s):>10}{format_ns(kernel.mean_us * 1000):>9}  ")
        name, remark = format_kernel_name(kernel, rows, width - line.width - 1)
        return line.add(name, style).add(remark, DIM)

    def draw(self, width: int, height: int) -> list[TextLine]:
        live, kernels = self._latest, self._rows
        warnings = self._ended or [_STALE_WARNING] * self._late or (live.warnings if live else [])
        remarks = [
            line
            for w in warnings
            for line in wrap_paragraph(w, width, mark=TextLine("! ", WARNING))
        ]
        rows = self.visible_rows(height - len(remarks))
        facts = [str(self.pid), *([f"/{self.query_text}"] if self.query_text else [])]
        if live:
            sampled = format_ns(round(live.sampled_us / 1000, -1) * SECOND / 1000)
            facts += [f"{format_rate(live.kernels_per_s)} kernels/s", *self.position(rows)]
            facts.append(
                f"{sampled} sampled in {'its' if self._ended else 'the'} last {live.windows} s"
            )
        lines = [title_rule("Live kernels", facts, width, self.active)]
        if live is None and not remarks:
            stage = (STAGE_LABELS | {CaptureStage.RECORDING: "Recording"}).get(
                self._stage, self._stage
            )
            return [*lines, TextLine(), TextLine(f"   {stage}…", BOLD)]
        if not kernels:
            return lines + (remarks or wrap_paragraph("None matches.", width, DIM))
        bar = share_bar_width(width)
        lines.append(TextLine(f"   SHARE {'':{bar}}   CALLS/S     MEAN  KERNEL", DIM))
        lines += [self._row(kernels[row], kernels, row == self.cursor, width) for row in rows]
        return lines + remarks
