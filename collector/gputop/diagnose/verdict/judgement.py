"""What the rules make of a job, before it is put into its final words."""

from dataclasses import dataclass, field

from gputop.diagnose.verdict.ranks import Rank
from gputop.model.verdict import Culprit, Verdict


@dataclass
class Judgement:
    verdict: Verdict
    headline: str
    odd: list[Rank] = field(default_factory=list)  # that hold up the rest
    absent: list[Culprit] = field(default_factory=list)  # culprits that were not seen
    reasons: list[str] = field(default_factory=list)  # sentences, after those on the ranks
    advice: list[str] = field(default_factory=list)
    still_s: float | None = None
    is_open: bool = False  # another look may change it
    needs_repeat: bool = False  # it stands only if the next look shows the same
