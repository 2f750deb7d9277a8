"""Answers any question about the past, from a history's file."""

from pathlib import Path

from msgspec.structs import replace

from gputop.errors.failure import GputopError
from gputop.history.answers.account import answer_account
from gputop.history.answers.moment import answer_moment, read_tracks
from gputop.history.answers.totals import Redact, show_all
from gputop.history.answers.usage import answer_usage
from gputop.history.series import PackedTrack
from gputop.history.store.reader import read_history
from gputop.model.past import (
    Account,
    AccountQuestion,
    Moment,
    MomentQuestion,
    Question,
    Usage,
)


def answer(
    path: Path, question: Question, redact: Redact = show_all
) -> tuple[Account | Usage | Moment, list[PackedTrack]]:
    """Return the answer, and for a moment its series. It blocks, and raises GputopError."""
    if not isinstance(question, MomentQuestion) and question.since >= question.until:
        raise GputopError("bad_request", cause="a period must begin before it ends")
    with read_history(path) as reader:
        if isinstance(question, MomentQuestion):
            time = question.time if question.direction else reader.clamp_to_latest(question.time)
            question = replace(question, time=time)
        elif (until := reader.clamp_to_latest(question.until)) > question.since:
            question = replace(question, until=until)
        if isinstance(question, AccountQuestion):
            return answer_account(reader, question, redact), []
        if not isinstance(question, MomentQuestion):
            return answer_usage(reader, question, redact), []
        if moment := answer_moment(reader, question, redact):
            return moment, read_tracks(reader, moment.snapshot)
        raise GputopError("history_damaged", path=path, cause="no sample near then can be read")
