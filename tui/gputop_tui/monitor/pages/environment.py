"""A process's environment."""

from collections.abc import Iterator

from gputop.base.units import format_count
from gputop.errors.failure import Failure, GputopError
from gputop.linux.environment import EnvVariable
from gputop.model.snapshot import Process
from gputop.service.client import Client
from gputop_tui import keys
from gputop_tui.drawing.text import (
    CAUTION,
    DIM,
    NEUTRAL,
    PLAIN,
    TextLine,
    failure_lines,
    hard_wrap,
    wrap_paragraph,
)
from gputop_tui.widgets.text_page import TextPage


class EnvironmentPage(TextPage):
    KEYS = keys.SCROLL_KEYS + keys.ENVIRONMENT_KEYS
    HINTS = ("esc back", "v secrets", "↑↓ scroll", "/ filter")

    def __init__(self) -> None:
        super().__init__()
        self._asked: tuple[Client, Process] | None = None
        self._answer: list[EnvVariable] | Failure | None = None
        self._revealed = False

    @property
    def process(self) -> Process | None:
        return self._asked[1] if self._asked else None

    def open(self, client: Client, process: Process) -> None:
        self._asked, self._answer, self._revealed = (client, process), None, False
        self.search("")
        self.run_worker(self._fetch(client, process))

    def on_hide(self) -> None:
        if self._revealed and not self.active:  # no secret outlasts the page
            self.action_reveal()

    def action_reveal(self) -> None:
        if self._asked:
            self._revealed = not self._revealed
            self._answer = self._answer if self._revealed else None
            self.run_worker(self._fetch(*self._asked))

    async def _fetch(self, client: Client, process: Process) -> None:
        revealed = self._revealed
        answer: list[EnvVariable] | Failure
        try:
            answer = await client.environment(process, revealed)
        except GputopError as error:
            answer = error.failure
        if (process, revealed) == (self.process, self._revealed):  # else a later one is on its way
            self._answer = answer
            self.redraw()

    def heading(self) -> tuple[str, list[str]]:
        facts = []
        if isinstance(self._answer, list):
            secrets = format_count(sum(variable.secret for variable in self._answer), "secret")
            facts = [f"{secrets} {'SHOWN' if self._revealed else 'masked'}", "as at its start"]
        return f"Environment of {self.process and self.process.pid}", facts

    def content(self) -> object:
        return self._answer

    def text(self, width: int) -> Iterator[TextLine]:
        if isinstance(self._answer, Failure):
            yield from failure_lines(self._answer, width)
        elif self._answer is None:
            yield from wrap_paragraph("Reading…", width, DIM)
        for variable in self._answer if isinstance(self._answer, list) else ():
            if self.wants(text := f"{variable.name}={variable.value}"):
                name, style = len(variable.name) + 1, CAUTION if variable.secret else PLAIN
                for number, part in enumerate(hard_wrap(text, width - 6)):
                    line = TextLine(" " * (5 if number else 3))
                    yield line.add(part[:name], NEUTRAL).add(part[name:], style)
                    name = max(0, name - len(part))
