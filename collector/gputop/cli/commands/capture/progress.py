"""Prints a capture's progress, and what it may cost the job, to stderr."""

from gputop.cli.output.console import print_note, print_wrapped_note
from gputop.errors import warnings
from gputop.model.capture import CaptureRoute, CaptureStage, Recipe
from gputop.present.capture_text import EXTENDING_TEXT

_STAGE_MESSAGES = {
    CaptureStage.ATTACHING: "attaching",
    CaptureStage.DRAINING: "waiting for a pause in the job's GPU work",
    CaptureStage.POLLING: "waiting for the job's poll",
    CaptureStage.QUEUED: "waiting for an earlier trace to end",
    CaptureStage.HELD: (
        "the job is inside its own torch.profiler; holding the request until it is free"
    ),
    CaptureStage.WARMING: "warming up",
    CaptureStage.EXTENDING: EXTENDING_TEXT,
    CaptureStage.COUNTING: "reading counters",
    CaptureStage.WRITING: "the job is writing its trace",
}
_KINETO_COST = f"{warnings.KINETO_COST_NOTE} {warnings.KINETO_EXIT_RISK}"
# By the stages with which a route can begin.
_ROUTE_COSTS = {
    CaptureStage.ATTACHING: warnings.MAY_STAY_ATTACHED_NOTE,
    CaptureStage.POLLING: _KINETO_COST,
    CaptureStage.QUEUED: _KINETO_COST,
    CaptureStage.HELD: _KINETO_COST,
}


def print_kineto_risks(recipe: Recipe) -> None:
    """Say what insisting on PyTorch's route risks. Call it before the request is sent."""
    if recipe.via == CaptureRoute.KINETO:
        risks = f"{warnings.KINETO_STOP_RISK} {warnings.KINETO_PROFILER_RISK}"
        print_wrapped_note(f"--via kineto asks any PyTorch to trace itself. {risks}")


class StagePrinter:
    """Prints each stage, and what a route may leave behind as the first process takes it."""

    def __init__(self, recording_message: str) -> None:
        self._messages = _STAGE_MESSAGES | {CaptureStage.RECORDING: recording_message}
        self._printed_costs: set[str] = set()

    def print(self, subject: int | str | None, stage: CaptureStage) -> None:
        """Print the stage that a process or a host has reached, or with None, every one."""
        if (cost := _ROUTE_COSTS.get(stage)) and cost not in self._printed_costs:
            self._printed_costs.add(cost)
            print_wrapped_note(cost)
        if message := self._messages.get(stage):
            print_note(f"{subject}: {message}" if subject else message)
