"""The monitor screen: the overview, and actions such as captures, live kernels and signals."""

from collections.abc import Callable, Mapping

from textual.message import Message

from gputop.base.units import format_pids
from gputop.errors.failure import Failure, GputopError
from gputop.model.capture import DEFAULT_WINDOW_NS, MAX_TARGETS, CaptureRoute
from gputop.model.snapshot import Process, unverified_failure
from gputop.present.capture_text import suggest_longer_window
from gputop.present.monitor.columns import ALL_PROCESS_COLUMNS
from gputop.service.client import Client
from gputop_tui.monitor.dialogs import SignalMenu, make_help
from gputop_tui.monitor.overview import OverviewScreen
from gputop_tui.profile.capture import dialogs
from gputop_tui.profile.capture.route import supports_kineto, uses_kineto
from gputop_tui.profile.capture.status import CaptureParams
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import Dialog, failure_fields
from gputop_tui.widgets.menu import SortMenu
from gputop_tui.widgets.pane import get_keymap

_READONLY_HIDDEN_HINTS = ("c capture", "C counters", "l live", "m mark", "K signal")
_DEMO_HIDDEN_HINTS = ("C counters", "m mark", "K signal", "e environment")
_REPLAY_HINTS = ("space pause", "←→ seek", "{} speed")


class MonitorScreen(OverviewScreen):
    class DemoRequested(Message):
        """Asks the app to play the demo."""

    def __init__(self, settings: Settings, saved_paths: list[str]) -> None:
        super().__init__(settings, saved_paths)
        # Each process whose capture the user has agreed to, and whether that was by the agent.
        self._confirmed: set[tuple[tuple[int, int | None], bool]] = set()

    def show_disconnected(self, failure: Failure) -> None:
        self.client = None
        self.show_stale(failure)

    def _hints(self) -> tuple[str, ...]:
        if (
            self.past.moment
            and not self._back_stack
            and self._active_pane not in self.captures.panes
        ):
            return *self.past.key_hints, "enter details", "E events"
        if self.error_panel.failure and not (self.captures.panes or self._back_stack):
            demo = ("d demo",) if self.error_panel.offers_demo else ()
            return *demo, "o saved captures"
        if self.captures.status.stage and not self._back_stack:
            return ("esc cancel",)
        hints = self._active_pane.hints
        if self._active_pane in (self.gpus, self.processes) and not self._settings.replay:
            is_hidden = self.captures.views and not self._heights.get(self.captures)
            hints = (*hints[:2], *(["1 last capture"] if is_hidden else []), "← past", *hints[2:])
        hidden: tuple[str, ...] = _READONLY_HIDDEN_HINTS if self._settings.readonly else ()
        if self._settings.demo:
            hidden = (*hidden, *_DEMO_HIDDEN_HINTS)
        if self._settings.replay or self.past.moment:
            hidden = (*_READONLY_HIDDEN_HINTS, "w why", "e environment")
        if self._settings.replay:
            hints = hints if self._active_pane in self.captures.panes else (*_REPLAY_HINTS, *hints)
        return tuple(hint for hint in dict.fromkeys(hints) if hint not in hidden)

    @property
    def _not_live_notice(self) -> str:
        what = "the demo" if self._settings.demo else "a recording"
        if self.past.is_in_past:
            what = "the past; 0 goes back to now"
        return f"That needs a live process, and this is {what}."

    @property
    def _selected(self) -> list[Process]:
        """The process on the open page, or else the one under the cursor; or none."""
        subject: object = None
        if self._active_pane is self.details:
            subject = self.details.subject
        elif self._active_pane is self.environment:
            subject = self.environment.process
        elif self._active_pane is self.why:
            subject = self.why.process
        elif not self._back_stack and "processes" in self._settings.config.panes:
            subject = self.processes.selected
        return [subject] if isinstance(subject, Process) else []

    @property
    def _marked_or_selected(self) -> list[Process]:
        marked = [] if self._back_stack else self.processes.marked
        return marked or self._selected

    def _find_refusal(self, processes: list[Process], by_agent: list[Process]) -> str | None:
        """Return why these processes cannot be traced now, if they cannot."""
        if self._settings.readonly:
            return "Captures are off: gputop was started with --readonly."
        if self._settings.replay or self.past.is_in_past:
            return self._not_live_notice
        if self.captures.status.stage:
            return "A capture is running; Esc cancels it."
        if not processes and self.processes.row_count:
            return "No process is chosen."
        if not processes or self.error_panel.failure:
            return "There is no GPU process to capture."
        if not self.processes.uses_gpu(processes[0]):
            return f"Process {processes[0].pid} uses no GPU; choose a job under it."
        if by_agent and by_agent[0].gpu in [g.index for g in self.gpus.gpus if g.vendor == "amd"]:
            return "On an AMD GPU, a capture needs PyTorch 2.14 and gputop run --kineto."
        if len(processes) > MAX_TARGETS:
            return f"One capture takes at most {MAX_TARGETS} processes."
        if self.is_recorded and len(processes) > 1:
            return "The demo has no capture of several processes together."
        return None

    def _confirm_and_trace(
        self,
        processes: list[Process],
        trace: Callable[[Client], None],
        live: bool = False,
        counters: dialogs.CountersDialog | None = None,
    ) -> None:
        """Call `trace`, after asking about any process that the user has not yet agreed to.

        The `counters` dialog is shown every time. Counters and live kernels need the agent.
        """
        recipe = self._settings.recipe
        by_agent = [p for p in processes if live or counters or not uses_kineto(p, recipe)]
        # One with no start time is not asked about: it is refused later, with the reason.
        verified = [p for p in processes if p.start_ticks is not None]
        new = [p for p in verified if (p.identity, p in by_agent) not in self._confirmed]

        def start(confirmed: bool | None = True) -> None:
            if confirmed and self.client:
                self._confirmed.update((p.identity, p in by_agent) for p in processes)
                self._close_pages()
                trace(self.client)

        def ask(dialog: dialogs.ConfirmDialog) -> None:
            if self.title_bar.remote_label:
                dialog.set_host(self.title_bar.remote_label)
            self.app.push_screen(dialog, start)
            if self.client:
                self.captures.preload_modules(self.client)

        if refusal := self._find_refusal(processes, by_agent):
            self._show_notice(refusal)
        elif counters and self.is_recorded:
            self._show_notice("The demo has no counters; they need a live process.")
        elif counters:
            ask(counters)
        elif not new or self.is_recorded:
            start()
        elif by_agent:
            ask(dialogs.AttachDialog(new, live))
        elif recipe.via == CaptureRoute.KINETO or any(map(supports_kineto, processes)):
            ask(dialogs.KinetoDialog(new))
        else:
            start()  # the collector refuses, and says why

    def _capture(self, params: CaptureParams) -> None:
        self._confirm_and_trace(
            params.processes, lambda client: self.captures.capture(client, params, self.is_recorded)
        )

    def action_capture(self) -> None:
        self._capture(CaptureParams(self._marked_or_selected, DEFAULT_WINDOW_NS, whole_steps=True))

    def action_counters(self) -> None:
        def capture(client: Client) -> None:
            params = CaptureParams(processes, DEFAULT_WINDOW_NS, dialog.counting)
            self.captures.capture(client, params, is_recorded=False)

        if processes := self._marked_or_selected:
            dialog = dialogs.CountersDialog(processes)
            self._confirm_and_trace(processes, capture, counters=dialog)
        else:
            self.action_capture()  # which says why there is nothing to do

    def action_recapture(self) -> None:
        if self._back_stack:
            self._show_notice("Go back to the timeline first.")
        elif not (last := self.captures.last_params):
            self._show_notice("There is no capture to repeat; c takes one.")
        elif self.is_recorded:
            self._show_notice(self._not_live_notice)
        elif self._settings.recipe.iterations:
            self._show_notice("--iterations sets the length of these captures.")
        else:
            self._capture(CaptureParams(last.processes, suggest_longer_window(last.window_ns)))

    def action_live(self) -> None:
        selected = self._selected
        live = self.captures.live
        if live.pid and (self._active_pane is live or [live.pid] == [p.pid for p in selected]):
            self.captures.stop_live()
        else:
            self._confirm_and_trace(
                selected, lambda client: self.captures.start_live(client, selected[0]), live=True
            )

    def _show_failures(self, title: str, *failures: Failure) -> None:
        self.app.push_screen(Dialog(title, {"": failure_fields(*failures)}, self.is_recorded))

    def _check_targets(self, processes: list[Process], works_in_demo: bool = False) -> bool:
        """Return whether these are live processes that the host knows. If not, show why."""
        is_playable = works_in_demo and self._settings.demo and not self.past.is_in_past
        if self.is_recorded and not is_playable:
            self._show_notice(self._not_live_notice)
        elif not processes or self.error_panel.failure:
            self._show_notice("No process is chosen.")
        elif unverified := [process for process in processes if process.start_ticks is None]:
            self._show_failures("Not a local process", unverified_failure(unverified[0]))
        else:
            return True
        return False

    def action_environment(self) -> None:
        is_open = self._active_pane is self.environment
        if not is_open and self._check_targets(selected := self._selected) and self.client:
            self.environment.open(self.client, selected[0])
            self._open_page(self.environment)

    def _find_job_hosts(self, client: Client, process: Process) -> Mapping[str, Client | Failure]:
        """Return the hosts that may run the process's job, as `ask_why` takes them."""
        return {"": client}

    def action_why(self) -> None:
        if self._check_targets(selected := self._selected, works_in_demo=True) and self.client:
            self.why.open(self._find_job_hosts(self.client, selected[0]), selected[0])
            self._open_page(self.why)

    def action_signal(self) -> None:
        def on_answer(name: str | None) -> None:
            if name and self.client:
                self.processes.clear_marks()
                self.run_worker(self._send_signal(self.client, processes, name))
            elif name:
                self._show_notice(f"SIG{name} was not sent: the collector has stopped.")

        # A marked process that the filter hides is never signalled.
        listed = {process.identity for process in self.processes.listed()}
        processes = [p for p in self._marked_or_selected if p.identity in listed] or self._selected
        if self._settings.readonly:
            self._show_notice("Signals are off: gputop was started with --readonly.")
        elif self._check_targets(processes):
            uses_gpu = self.processes.uses_gpu(processes[0])
            menu = SignalMenu(processes, uses_gpu, self.title_bar.remote_label)
            self.app.push_screen(menu, on_answer)

    async def _send_signal(self, client: Client, processes: list[Process], name: str) -> None:
        sent, failures = [], []
        for process in processes:
            try:
                await client.signal(process, name)
                sent.append(process.pid)
            except GputopError as error:
                failures.append(error.failure)
        if sent:
            self._show_notice(f"Sent SIG{name} to {format_pids(sent)}.")
        if failures:
            self._show_failures(f"SIG{name} was not sent", *failures)

    def action_sort(self) -> None:
        if self.processes.display:
            menu = SortMenu(ALL_PROCESS_COLUMNS, self.processes.sorted_by)
            self.app.push_screen(menu, self.processes.sort_by)

    def action_reverse(self) -> None:
        if self.processes.display:
            self.processes.sort_by(self.processes.sorted_by)

    def action_tree(self) -> None:
        if self.processes.display:
            self.processes.toggle_tree()
            self._lay_out()

    def action_help(self) -> None:
        in_trace = self.captures.view and self._active_pane in self.captures.panes
        tab = self.captures.tab if in_trace else None
        is_recorded = self.is_recorded and not self.past.moment
        self.app.push_screen(make_help(get_keymap(self), tab, is_recorded))

    def action_demo(self) -> None:
        if self.error_panel.offers_demo:
            self.post_message(self.DemoRequested())
