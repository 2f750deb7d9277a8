"""A capture's progress, and what it may cost the job, in words for stderr."""

from gputop.cli.output import print_note, print_wrapped_note
from gputop.model.capture import (
    KINETO_COST_NOTE,
    KINETO_EXIT_RISK,
    KINETO_PROFILER_RISK,
    KINETO_STOP_RISK,
    MAY_STAY_ATTACHED_NOTE,
    CaptureRoute,
    CaptureStage,
    Recipe,
)
from gputop.service.client import StageCallback


def stage_messages(recording: str) -> dict[str, str]:
    return {
        CaptureStage.ATTACHING: "attaching",
        CaptureStage.DRAINING: "waiting for a pause in the job's GPU work",
        CaptureStage.POLLING: "waiting for the job's poll",
        CaptureStage.QUEUED: "waiting for an earlier trace to end",
        CaptureStage.HELD: "the job is inside its own torch.profiler; holding the request until it is free",
        CaptureStage.WARMING: "warming up",
        CaptureStage.RECORDING: recording,
        CaptureStage.COUNTING: "reading counters",
        CaptureStage.WRITING: "the job is writing its trace",
    }


def print_kineto_risks(recipe: Recipe) -> None:
    """Say what insisting on PyTorch's route risks. Call it before the request is sent."""
    if recipe.via == CaptureRoute.KINETO:
        print_wrapped_note(
            f"--via kineto asks any PyTorch to trace itself. {KINETO_STOP_RISK} {KINETO_PROFILER_RISK}"
        )


class CostWarner:
    """Says once for each route what it may leave behind, as the first process takes it."""

    def __init__(self) -> None:
        self._unsaid = {
            CaptureStage.ATTACHING: MAY_STAY_ATTACHED_NOTE,
            CaptureStage.POLLING: f"{KINETO_COST_NOTE} {KINETO_EXIT_RISK}",
        }

    def note(self, stage: CaptureStage) -> None:
        if cost := self._unsaid.pop(
            CaptureStage.POLLING if stage in (CaptureStage.QUEUED, CaptureStage.HELD) else stage,
            None,
        ):
            print_wrapped_note(cost)


def make_stage_printer(recording: str) -> StageCallback:
    words, costs = stage_messages(recording), CostWarner()

    def on_stage(pid: int, stage: CaptureStage) -> None:
        costs.note(stage)
        if stage in words:
            print_note(f"{pid}: {words[stage]}")

    return on_stage
