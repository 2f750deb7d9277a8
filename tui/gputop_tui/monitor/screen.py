"""The main screen, and what can be done to a process from it."""

from collections.abc import Callable

from textual.message import Message

from gputop.base.units import format_pids
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.model.capture import CaptureRoute, suggest_longer_window
from gputop.model.snapshot import Process
from gputop.service.client import Client
from gputop.service.protocol import MAX_TARGETS
from gputop_tui import keys
from gputop_tui.keymap import get_keymap
from gputop_tui.monitor.dialogs import HelpDialog
from gputop_tui.monitor.overview import OverviewScreen
from gputop_tui.profile.capture.area import CaptureArea
from gputop_tui.profile.capture.dialogs import (
    AttachDialog,
    ConfirmDialog,
    CountersDialog,
    KinetoDialog,
)
from gputop_tui.profile.capture.route import supports_kineto, uses_kineto
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import Dialog, StuckJobDialog
from gputop_tui.widgets.menu import SignalMenu, SortMenu

_READONLY_HIDDEN_HINTS = ("c capture", "C counters", "l live", "m mark", "K signal")
_REPLAY_HINTS = ("space pause", "←→ seek", "{} speed")


class MonitorScreen(OverviewScreen):
    class DemoWanted(Message):
        pass

    def __init__(self, settings: Settings, saved: list[str]) -> None:
        super().__init__(settings, saved)
        self.client: Client | None = None
        # Each process whose capture the user has agreed to, and whether that was by the agent.
        self._agreed: set[tuple[tuple[int, int | None], bool]] = set()

    def show_disconnected(self, failure: Failure) -> None:
        self.client = None
        self.show_stale(failure)

    def _hints(self) -> tuple[str, ...]:
        if self.trouble.failure and not (self.captures.panes or self._under):
            return ("d demo",) * self.trouble.offers_demo + ("o saved captures",)
        if self.captures.status.stage and not self._under:
            return ("esc cancel",)
        hints, hidden = self._pane.hints, _READONLY_HIDDEN_HINTS * self._settings.readonly
        if self._settings.replay:
            hidden = (*_READONLY_HIDDEN_HINTS, "e environment")
            hints = hints if self._pane in self.captures.panes else (*_REPLAY_HINTS, *hints)
        return tuple(hint for hint in dict.fromkeys(hints) if hint not in hidden)

    @property
    def _chosen(self) -> list[Process]:
        """The process on the page, or else the one under the cursor."""
        shown: dict[object, object] = {
            self.details: self.details.subject,
            self.environment: self.environment.process,
        }
        subject = shown.get(self._pane) if self._under else self.processes.chosen
        known = self._under or "processes" in self._settings.config.panes
        return [subject] if known and isinstance(subject, Process) else []

    @property
    def _marked_or_chosen(self) -> list[Process]:
        return (not self._under and self.processes.marked) or self._chosen

    def on_capture_area_stuck(self, event: CaptureArea.Stuck) -> None:
        self.app.push_screen(StuckJobDialog(event.failure))

    def on_capture_area_detached(self, event: CaptureArea.Detached) -> None:
        self.processes.note_detached(event.pid)

    def _with_leave(
        self,
        processes: list[Process],
        trace: Callable[[Client], None],
        live: bool = False,
        question: ConfirmDialog | None = None,
    ) -> None:
        """Trace these processes, asking first about any that is new to us.

        A `question` is asked in any case. Like live kernels, what it is for needs the agent.
        """
        by_agent = live or question is not None

        def go(agreed: bool | None = True) -> None:
            if agreed and self.client:
                self._agreed.update((p.identity, p in attached) for p in processes)
                self._close_pages()
                trace(self.client)

        def ask(asked: ConfirmDialog) -> None:
            if self.title_bar.place:
                asked.name_host(self.title_bar.place)
            self.app.push_screen(asked, go)
            if self.client:
                self.captures.prepare(self.client)

        recipe = self._settings.recipe
        attached = [p for p in processes if by_agent or not uses_kineto(p, recipe)]
        # One with no start time is refused, with the reason.
        known = [p for p in processes if p.start_ticks is not None]
        new = [p for p in known if (p.identity, p in attached) not in self._agreed]
        kineto_refuses = recipe.via != CaptureRoute.KINETO and not any(
            map(supports_kineto, processes)
        )
        if self._settings.readonly:
            self._notice("Captures are off: gputop was started with --readonly.")
        elif self._settings.replay:
            self._notice("That needs a live process, and this is a recording.")
        elif self.captures.status.stage:
            self._notice("A capture is running; Esc cancels it.")
        elif not processes and self.processes.row_count:
            self._notice("No process is chosen.")
        elif not processes or self.trouble.failure:
            self._notice("There is no GPU process to capture.")
        elif not self.processes.uses_gpu(processes[0]):
            self._notice(f"Process {processes[0].pid} uses no GPU; choose a job under it.")
        elif attached and any(
            g.vendor == "amd" for g in self.gpus.gpus if g.index == attached[0].gpu
        ):
            self._notice("On an AMD GPU, a capture needs PyTorch 2.14 and gputop run --kineto.")
        elif len(processes) > MAX_TARGETS:
            self._notice(f"One capture takes at most {MAX_TARGETS} processes.")
        elif self.recording and len(processes) > 1:
            self._notice("The recording has no capture of several processes together.")
        elif question and self.recording:
            self._notice("The recording has no counters; they need a live process.")
        elif question:
            ask(question)
        elif not new or self.recording:
            go()
        elif attached:
            ask(AttachDialog(new[0], new[1:], live))
        elif kineto_refuses:
            go()  # the collector says why
        else:
            ask(KinetoDialog(new[0], new[1:]))

    def action_capture(self) -> None:
        chosen = self._marked_or_chosen
        self._with_leave(
            chosen,
            lambda client: self.captures.capture(client, chosen[0], self.recording, chosen[1:]),
        )

    def action_counters(self) -> None:
        if not (chosen := self._marked_or_chosen):
            self.action_capture()  # which says why there is nothing to do
            return
        first, *others = chosen
        question = CountersDialog(first, others)
        self._with_leave(
            chosen,
            lambda client: self.captures.capture(
                client, first, False, others, counting=question.counting
            ),
            question=question,
        )

    def action_longer(self) -> None:
        if self._under:
            self._notice("Go back to the timeline first.")
        elif not (last := self.captures.last_request):
            self._notice("There is no capture to repeat; c takes one.")
        elif self.recording:
            self._notice("The recording has no longer capture.")
        elif self._settings.recipe.iterations:
            self._notice("--iterations sets the length of these captures.")
        else:
            (first, *others), window_ns = last.processes, suggest_longer_window(last.window_ns)
            self._with_leave(
                [first, *others],
                lambda client: self.captures.capture(client, first, False, others, window_ns),
            )

    def action_live(self) -> None:
        chosen, live = self._chosen, self.captures.live
        if live.pid and (self._pane is live or [live.pid] == [process.pid for process in chosen]):
            self.captures.stop_watching()
        else:
            self._with_leave(
                chosen, lambda client: self.captures.start_watching(client, chosen[0]), live=True
            )

    def _report(self, title: str, failures: list[Failure]) -> None:
        rows = [row for f in failures for row in (("Cause", f.message), ("Fix", f.fix))]
        self.app.push_screen(Dialog(title, {"": rows}, self.recording))

    def _can_reach(self, processes: list[Process]) -> bool:
        if self.recording:
            self._notice("That needs a live process, and this is a recording.")
        elif not processes or self.trouble.failure:
            self._notice("No process is chosen.")
        elif unnamed := [process for process in processes if process.start_ticks is None]:
            error = make_failure("unverified_process", pid=unnamed[0].pid, cause=unnamed[0].note)
            self._report("Not a local process", [error])
        else:
            return True
        return False

    def action_environment(self) -> None:
        chosen = self._chosen
        if self._pane is not self.environment and self._can_reach(chosen) and self.client:
            self.environment.open(self.client, chosen[0])
            self._open(self.environment)

    def action_signal(self) -> None:
        def answered(name: str | None) -> None:
            if name and self.client:
                self.processes.clear_marks()
                self.run_worker(self._signal(self.client, processes, name))
            elif name:
                self._notice(f"SIG{name} was not sent: the collector has stopped.")

        # Never to one that a filter hides.
        listed = {process.identity for process in self.processes.listed()}
        processes = [p for p in self._marked_or_chosen if p.identity in listed] or self._chosen
        if self._settings.readonly:
            self._notice("Signals are off: gputop was started with --readonly.")
        elif self._can_reach(processes):
            uses_gpu = self.processes.uses_gpu(processes[0])
            question = SignalMenu(processes, uses_gpu, self.title_bar.place)
            self.app.push_screen(question, answered)

    async def _signal(self, client: Client, processes: list[Process], name: str) -> None:
        sent, failures = [], []
        for process in processes:
            try:
                await client.signal(process, name)
                sent.append(process.pid)
            except GputopError as error:
                failures.append(error.failure)
        if sent:
            self._notice(f"Sent SIG{name} to {format_pids(sent)}.")
        if failures:
            self._report(f"SIG{name} was not sent", failures)

    def action_sort(self) -> None:
        if self.processes.display:
            self.app.push_screen(SortMenu(self.processes.sorted_by), self.processes.sort_by)

    def action_reverse(self) -> None:
        if self.processes.display:
            self.processes.sort_by(self.processes.sorted_by)

    def action_tree(self) -> None:
        if self.processes.display:
            self.processes.toggle_tree()
            self._arrange()

    def action_help(self) -> None:
        timeline_first = self._pane.KEYS == keys.TIMELINE_KEYS
        self.app.push_screen(HelpDialog(self.recording, timeline_first, get_keymap(self)))

    def action_demo(self) -> None:
        if self.trouble.offers_demo:
            self.post_message(self.DemoWanted())
