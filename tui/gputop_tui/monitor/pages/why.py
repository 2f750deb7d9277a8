"""The page that says whether a process's job is hung, idle or slow, and where."""

import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gputop.base.units import format_local_time
from gputop.errors.failure import Failure, GputopError
from gputop.model.snapshot import Process
from gputop.service.client import Client
from gputop_tui.drawing.styles import BOLD, CAUTION, DIM, ERROR, GOOD, NEUTRAL, PLAIN, WARNING
from gputop_tui.drawing.text import TextLine, failure_lines, fit_width, split_code, wrap_paragraph
from gputop_tui.widgets.text_page import TextPage

if TYPE_CHECKING:
    from gputop.model.verdict import WhyReport
    from gputop.present.verdict import Line

_MAX_PROSE_WIDTH = 110
_VERDICT_STYLES = {"hung": ERROR, "slow": WARNING, "ended": WARNING, "healthy": GOOD + BOLD}


def _draw_line(line: "Line", width: int) -> list[TextLine]:
    from gputop.present.verdict import Role

    if line.role is Role.TITLE:
        word, _, rest = line.text.partition("  ")
        title = TextLine("   ").add(word, _VERDICT_STYLES.get(line.verdict or "", BOLD))
        return [title.add("  " + fit_width(rest, width - title.width - 3), DIM)]
    if line.role is Role.CODE:
        place, source = split_code(fit_width(line.text, width - 4).rstrip())
        return [TextLine("   ").add(place, NEUTRAL if source else PLAIN).add(source)]
    styles = {Role.MESSAGE: BOLD, Role.HEADING: BOLD, Role.NOTE: CAUTION}
    return wrap_paragraph(line.text, min(width, _MAX_PROSE_WIDTH), styles.get(line.role, PLAIN))


class WhyPage(TextPage):
    hints = ("esc back", "w ask again", "K signal", "↑↓ scroll")

    def __init__(self) -> None:
        super().__init__()
        self.process: Process | None = None
        self._result: WhyReport | Failure | str = ""  # a text while it is being found
        self._answered_at = ""

    def open(self, hosts: Mapping[str, Client | Failure], process: Process) -> None:
        self.process = process
        self.filter = ""
        self._show("Watching it for a second. It is not stopped, and nothing is loaded into it…")
        self.run_worker(self._fetch(hosts, process), exclusive=True)

    def _show(self, result: "WhyReport | Failure | str") -> None:
        self._result = result
        self._answered_at = "" if isinstance(result, str) else format_local_time(time.time())
        self.select(0)

    async def _fetch(self, hosts: Mapping[str, Client | Failure], process: Process) -> None:
        from gputop.service.client.why import ask_why  # which the first screen does not wait for

        def on_wait() -> None:
            self._show("Nothing moves. Watching for a few seconds more…")

        try:
            self._show(await ask_why(hosts, [process.pid], on_wait=on_wait, home=next(iter(hosts))))
        except GputopError as error:
            self._show(error.failure)

    def heading(self) -> tuple[str, list[str]]:
        pid = self.process.pid if self.process else None
        return f"Why: process {pid}", [self._answered_at and f"as at {self._answered_at}"]

    def cache_key(self) -> object:
        return self._result

    def build_lines(self, width: int) -> Iterator[TextLine]:
        from gputop.present.verdict import lay_out_report

        if isinstance(self._result, str):
            yield from wrap_paragraph(self._result, width, DIM)
        elif isinstance(self._result, Failure):
            yield from failure_lines(self._result, width)
        else:
            for line in lay_out_report(self._result, all_groups=True):
                if self.matches_filter(line.text):
                    yield from _draw_line(line, width)
