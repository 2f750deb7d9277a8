"""A capture's progress, in words for stderr."""

from gputop.cli.output import note
from gputop.model.capture import (
    ATTACHING,
    COUNTING,
    DRAINING,
    EXIT_RISK,
    HELD,
    POLLING,
    QUEUED,
    RECORDING,
    STOP_RISK,
    WARMING,
    WRITING,
)
from gputop.service.client import OnStage


def stage_words(recording: str) -> dict[str, str]:
    return {
        ATTACHING: "attaching",
        DRAINING: "waiting for a pause in the job's GPU work",
        POLLING: "waiting for the job's poll",
        QUEUED: "waiting for an earlier trace to end",
        HELD: "the job is inside its own torch.profiler; holding the request until it is free",
        WARMING: f"warming up. {EXIT_RISK} {STOP_RISK}",
        RECORDING: recording,
        COUNTING: "reading counters",
        WRITING: "the job is writing its trace",
    }


def stage_notes(recording: str) -> OnStage:
    words = stage_words(recording)
    return lambda pid, stage: note(f"{pid}: {words[stage]}") if stage in words else None
