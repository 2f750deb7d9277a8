"""Turns a process's sampled stacks into evidence, and picks the thread that tells most."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.linux.process import ProcessHandle
from gputop.linux.threads import ThreadState, read_asleep_s, read_wchan
from gputop.model.evidence import ThreadEvidence, Wait
from gputop.model.stacks import Frame, Stack
from gputop.profiler.host.py_spy import SampledThread
from gputop.profiler.source.text import SourceReader
from gputop.stacks import waits
from gputop.stacks.frames import FrameKind, classify_frame

MAIN_THREAD_NAME = "MainThread"
_MIN_STILL_SHARE = 0.9  # of a sleeping thread's samples; it may wake to poll
_MAX_SENT_FRAMES = 48
_PEER_WAITS = Wait.COLLECTIVE, Wait.BACKWARD, Wait.GPU
# The main thread may only wait for another, which does the job's work.
_PASSIVE_WAITS = None, Wait.QUEUE, Wait.REQUESTS
_TELLING_WAITS = *_PEER_WAITS, Wait.LOADER, Wait.LOCK


def add_source(process: ProcessHandle, stacks: Iterable[Stack]) -> dict[Stack, Stack]:
    """Return each stack with the text of the lines that are not the framework's."""
    stacks = set(stacks)
    frames = {frame for stack in stacks for frame in stack}
    shown = [frame for frame in frames if classify_frame(frame) <= FrameKind.LIBRARY]
    texts = SourceReader(process).read_lines((frame.file, frame.line or 0) for frame in shown)

    def with_text(frame: Frame) -> Frame:
        return replace(frame, text=texts.get((frame.file, frame.line or 0)))

    return {stack: tuple(map(with_text, stack)) for stack in stacks}


def _shorten(stack: Stack) -> Stack:
    """Keep the innermost frames, and past the limit only the user's."""
    inner, outer = stack[: _MAX_SENT_FRAMES // 2], stack[_MAX_SENT_FRAMES // 2 :]
    own = (frame for frame in outer if classify_frame(frame) is FrameKind.USER)
    return stack if len(stack) <= _MAX_SENT_FRAMES else (*inner, *own)[:_MAX_SENT_FRAMES]


def _has_moved(stacks: Counter[Stack], is_running: bool) -> bool:
    places: Counter[Stack] = Counter()
    for stack, count in stacks.items():
        places[stack if is_running else waits.select_own_frames(stack)] += count
    return (
        max(places.values(), default=0) < (1 if is_running else _MIN_STILL_SHARE) * places.total()
    )


def describe_thread(
    pid: int,
    sampled: SampledThread,
    before: ThreadState | None,
    after: ThreadState | None,
    is_distributed: bool,
) -> ThreadEvidence:
    """Describe a thread by its stacks, and by its state before and after they were sampled."""
    stack = max(sampled.stacks, key=sampled.stacks.__getitem__, default=())
    states = {each.state for each in (before, after) if each}
    state = next(iter(states)) if len(states) == 1 else ""
    kernel_function = safe_text(read_wchan(pid, after.id)) if after else ""
    waits_on = waits.find_wait(stack, is_distributed, state, kernel_function)
    return ThreadEvidence(
        pid=pid,
        name=sampled.name,
        frames=_shorten(stack),
        waits_on=waits_on,
        call=waits.find_collective(stack) if waits_on is Wait.COLLECTIVE else None,
        phase=waits.find_phase(stack),
        kernel_function=kernel_function or None,
        is_running=state == "R",
        woke="R" in states or bool(before and after and before.switches != after.switches),
        moved=_has_moved(sampled.stacks, state == "R"),
    )


def with_asleep_time(thread: ThreadEvidence, state: ThreadState | None) -> ThreadEvidence:
    asleep_s = read_asleep_s(thread.pid, state.id) if state and not thread.woke else None
    return replace(thread, asleep_s=asleep_s and round(asleep_s, 1))


def match_states(
    pid: int, sampled: Sequence[SampledThread], states: Mapping[int, ThreadState]
) -> list[tuple[SampledThread, int | None]]:
    """Pair each Python thread with the kernel's id for it, the main thread first."""
    by_inner_id: dict[int | None, int] = {s.inner_id: s.id for s in states.values()}
    pairs = [(thread, by_inner_id.get(thread.id)) for thread in sampled]
    if not any(thread_id == pid for _, thread_id in pairs):
        named = (n for n, thread in enumerate(sampled) if thread.name == MAIN_THREAD_NAME)
        if (number := next(named, 0 if len(sampled) == 1 else None)) is None:
            pairs.append((SampledThread(None, None, Counter()), pid))
        else:
            pairs[number] = sampled[number], pid
    return sorted(pairs, key=lambda pair: pair[1] != pid)


def has_own_code(thread: ThreadEvidence) -> bool:
    return any(classify_frame(frame) is FrameKind.USER for frame in thread.frames)


def choose_thread(threads: Sequence[ThreadEvidence]) -> int:
    """Return the index of the thread that does the job's work. The main thread comes first."""
    main = threads[0]
    if main.waits_on is Wait.STOPPED:
        return 0
    preferred: list[Wait] = [Wait.DEBUGGER]
    if main.waits_on in _PASSIVE_WAITS and not (main.is_running or main.moved):
        preferred += _PEER_WAITS if main.waits_on is Wait.REQUESTS else _TELLING_WAITS
    for wait in preferred:
        for number, thread in enumerate(threads):
            if thread.waits_on is wait and (wait is not Wait.LOCK or has_own_code(thread)):
                return number
    return 0


def measure_peer_wait_pct(stacks: Counter[Stack], is_distributed: bool) -> float | None:
    """Return the share of these samples that wait for other ranks, or for the GPU that does."""
    waiting = (
        n for s, n in stacks.items() if waits.find_stack_wait(s, is_distributed) in _PEER_WAITS
    )
    return round(100 * sum(waiting) / stacks.total()) if stacks else None
