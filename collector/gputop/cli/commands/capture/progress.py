"""A capture's progress, and what it may cost the job, in words for stderr."""

from gputop.cli.output import note, note_wrapped
from gputop.model.capture import (
    ATTACHING,
    COUNTING,
    DRAINING,
    EXIT_RISK,
    HELD,
    KINETO,
    KINETO_COST,
    MAY_STAY,
    POLLING,
    PROFILER_RISK,
    QUEUED,
    RECORDING,
    STOP_RISK,
    WARMING,
    WRITING,
    Recipe,
)
from gputop.service.client import OnStage


def stage_words(recording: str) -> dict[str, str]:
    return {
        ATTACHING: "attaching",
        DRAINING: "waiting for a pause in the job's GPU work",
        POLLING: "waiting for the job's poll",
        QUEUED: "waiting for an earlier trace to end",
        HELD: "the job is inside its own torch.profiler; holding the request until it is free",
        WARMING: "warming up",
        RECORDING: recording,
        COUNTING: "reading counters",
        WRITING: "the job is writing its trace",
    }


def note_risks(recipe: Recipe) -> None:
    """Say what insisting on PyTorch's route risks. Call it before the request is sent."""
    if recipe.via == KINETO:
        note_wrapped(f"--via kineto asks any PyTorch to trace itself. {STOP_RISK} {PROFILER_RISK}")


class CostNotes:
    """Says once for each route what it may leave behind, as the first process takes it."""

    def __init__(self) -> None:
        self._unsaid = {ATTACHING: MAY_STAY, POLLING: f"{KINETO_COST} {EXIT_RISK}"}

    def note(self, stage: str) -> None:
        if cost := self._unsaid.pop(POLLING if stage in (QUEUED, HELD) else stage, None):
            note_wrapped(cost)


def stage_notes(recording: str) -> OnStage:
    words, costs = stage_words(recording), CostNotes()

    def on_stage(pid: int, stage: str) -> None:
        costs.note(stage)
        if stage in words:
            note(f"{pid}: {words[stage]}")

    return on_stage
