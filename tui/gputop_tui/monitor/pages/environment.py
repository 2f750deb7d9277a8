"""The page of a process's environment. The collector masks secrets until they are asked for."""

from collections.abc import Iterator

from gputop.base.units import format_count
from gputop.errors.failure import Failure, GputopError
from gputop.linux.environment import EnvVariable
from gputop.model.snapshot import Process
from gputop.service.client import Client
from gputop_tui.drawing.styles import CAUTION, DIM, NEUTRAL, PLAIN
from gputop_tui.drawing.text import TextLine, failure_lines, hard_wrap, wrap_paragraph
from gputop_tui.keyboard import bindings
from gputop_tui.widgets.text_page import TextPage


def _variable_lines(variable: EnvVariable, width: int) -> Iterator[TextLine]:
    name_left = len(variable.name) + 1  # how much of "NAME=" is still to be drawn
    style = CAUTION if variable.secret else PLAIN
    for number, part in enumerate(hard_wrap(f"{variable.name}={variable.value}", width - 6)):
        line = TextLine(" " * (5 if number else 3))
        yield line.add(part[:name_left], NEUTRAL).add(part[name_left:], style)
        name_left = max(0, name_left - len(part))


class EnvironmentPage(TextPage):
    KEYS = bindings.SCROLL_KEYS + bindings.ENVIRONMENT_KEYS
    hints = ("esc back", "v secrets", "↑↓ scroll", "/ filter")

    def __init__(self) -> None:
        super().__init__()
        self.process: Process | None = None
        self._client: Client | None = None
        self._result: list[EnvVariable] | Failure | None = None  # None while it is being read
        self._revealed = False

    def open(self, client: Client, process: Process) -> None:
        self.process = process
        self._client = client
        self._result = None
        self._revealed = False
        self.search("")
        self.run_worker(self._fetch(client, process))

    def on_hide(self) -> None:
        if self._revealed and not self.active:  # no secret outlasts the page
            self.action_reveal()

    def action_reveal(self) -> None:
        if self._client and self.process:
            self._revealed = not self._revealed
            self._result = self._result if self._revealed else None
            self.run_worker(self._fetch(self._client, self.process))

    async def _fetch(self, client: Client, process: Process) -> None:
        revealed = self._revealed
        result: list[EnvVariable] | Failure
        try:
            result = await client.environment(process, revealed)
        except GputopError as error:
            result = error.failure
        if (process, revealed) == (self.process, self._revealed):  # else a later one is on its way
            self._result = result
            self.redraw()

    def heading(self) -> tuple[str, list[str]]:
        notes = []
        if isinstance(self._result, list):
            secrets = format_count(sum(variable.secret for variable in self._result), "secret")
            notes = [f"{secrets} {'SHOWN' if self._revealed else 'masked'}", "as at its start"]
        return f"Environment of {self.process.pid if self.process else None}", notes

    def cache_key(self) -> object:
        return self._result

    def build_lines(self, width: int) -> Iterator[TextLine]:
        if self._result is None:
            yield from wrap_paragraph("Reading…", width, DIM)
        elif isinstance(self._result, Failure):
            yield from failure_lines(self._result, width)
        else:
            for variable in self._result:
                if self.matches_filter(f"{variable.name}={variable.value}"):
                    yield from _variable_lines(variable, width)
