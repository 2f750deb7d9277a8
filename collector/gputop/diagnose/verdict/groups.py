"""Groups the ranks that do the same thing at the same place."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from gputop.diagnose.verdict import wording
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.model.verdict import RankGroup, RelatedThread
from gputop.stacks.waits import select_own_frames


def _place(rank: Rank) -> Hashable:
    """Return what ranks must share to be one group. Hosts may keep the code in other folders."""
    if rank.status is Status.MOVING:  # where it was caught is mostly chance
        return rank.status, rank.thread.phase
    lines = tuple((frame.function, frame.line) for frame in rank.frames)
    return rank.status, rank.thread.waits_on, rank.thread.call, lines


def split_by_place(ranks: Sequence[Rank]) -> list[list[Rank]]:
    """Return the groups, the smallest first. Each begins with a rank at its commonest line."""
    groups: dict[Hashable, list[Rank]] = defaultdict(list)
    for rank in ranks:
        groups[_place(rank)].append(rank)
    for group in groups.values():
        counts = Counter(rank.frames for rank in group)
        group.sort(key=lambda rank: -counts[rank.frames])
    return sorted(groups.values(), key=lambda group: (group[0].status.value, len(group)))


def _describe(group: list[Rank], with_hosts: bool) -> RankGroup:
    first, is_moving = group[0], group[0].status is Status.MOVING
    ordered = sorted(group, key=lambda rank: (rank.seen.rank or 0, rank.key))
    gpu_states = {rank.gpu_state for rank in group}
    return RankGroup(
        ranks=tuple(rank.seen.rank for rank in ordered if rank.seen.rank is not None),
        pids=tuple(rank.seen.pid for rank in ordered),
        hosts=tuple(rank.host for rank in ordered),
        label=wording.name_ranks(ordered, with_hosts),
        state=wording.describe_state(first),
        frames=first.frames,
        stack=first.thread.frames,
        is_moving=is_moving,
        waits_on=None if is_moving else first.thread.waits_on,
        call=None if is_moving else first.thread.call,
        phase=first.thread.phase,
        gpu_state=first.gpu_state if len(gpu_states) == 1 else None,
        still_s=None if is_moving else round(min(rank.still_s for rank in group), 1),
        related=tuple(
            RelatedThread(
                thread.pid, thread.name, thread.waits_on, select_own_frames(thread.frames)
            )
            for thread in first.seen.related
        ),
    )


def make_groups(
    ranks: Sequence[Rank], odd: Collection[tuple[str, int]], with_hosts: bool
) -> tuple[RankGroup, ...]:
    """Describe the groups. The ranks whose keys are in `odd` are kept apart, and come first."""
    first = split_by_place([rank for rank in ranks if rank.key in odd])
    rest = split_by_place([rank for rank in ranks if rank.key not in odd])
    return tuple(_describe(group, with_hosts) for group in (*first, *rest))
