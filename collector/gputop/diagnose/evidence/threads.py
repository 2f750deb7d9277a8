"""Turns a process's sampled stacks into evidence, and picks the thread that tells most."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.linux.process import ProcessHandle
from gputop.linux.threads import ThreadState, read_asleep_s, read_wchan
from gputop.model.evidence import ThreadEvidence, Wait
from gputop.model.stacks import Frame, Stack
from gputop.profiler.host.py_spy import SampledThread
from gputop.profiler.source.text import Place, SourceReader
from gputop.stacks import waits
from gputop.stacks.frames import FrameKind, classify_frame

MAIN_THREAD_NAME = "MainThread"
_MIN_STILL_SHARE = 0.9  # of a sleeping thread's samples; it may wake to poll
_MAX_SENT_FRAMES = 48
_PEER_WAITS = Wait.COLLECTIVE, Wait.BACKWARD, Wait.GPU
_WOKEN_BY_DATA = Wait.DISK, Wait.NETWORK_FILE_SYSTEM, Wait.NETWORK, Wait.PIPE
_WOKEN_BY_TURNS = Wait.SLEEP, Wait.QUEUE, Wait.LOCK, Wait.CHILD
# The main thread may only wait for another, which does the job's work.
_PASSIVE_WAITS = None, Wait.QUEUE, Wait.REQUESTS


class PythonThread(NamedTuple):
    """A sampled thread whose frames have their source."""

    id: int | None = None
    name: str | None = None
    stacks: Mapping[Stack, int] = {}
    is_in_while_loop: bool = False  # at its usual line

    @property
    def usual_stack(self) -> Stack:
        return max(self.stacks, key=self.stacks.__getitem__, default=())


def _place(frame: Frame) -> Place:
    return frame.file, frame.line or 0


def add_source(process: ProcessHandle, sampled: Sequence[SampledThread]) -> list[PythonThread]:
    """Add the text of the lines that are not the framework's, and what loop each thread is in."""
    reader = SourceReader(process)
    frames = {frame for thread in sampled for stack in thread.stacks for frame in stack}
    texts = reader.read_lines(_place(f) for f in frames if classify_frame(f) <= FrameKind.LIBRARY)
    with_text = {frame: replace(frame, text=texts.get(_place(frame))) for frame in frames}
    threads = [
        PythonThread(t.id, t.name, {tuple(with_text[f] for f in s): n for s, n in t.stacks.items()})
        for t in sampled
    ]
    lines = [[_place(f) for f in waits.select_own_frames(t.usual_stack)[:1]] for t in threads]
    looping = reader.find_in_while_loops([place for own in lines for place in own])
    return [
        thread._replace(is_in_while_loop=bool(looping.intersection(own)))
        for thread, own in zip(threads, lines, strict=True)
    ]


def _shorten(stack: Stack) -> Stack:
    """Keep the innermost frames, and past the limit only the user's."""
    inner, outer = stack[: _MAX_SENT_FRAMES // 2], stack[_MAX_SENT_FRAMES // 2 :]
    own = (frame for frame in outer if classify_frame(frame) is FrameKind.USER)
    return stack if len(stack) <= _MAX_SENT_FRAMES else (*inner, *own)[:_MAX_SENT_FRAMES]


def _has_moved(stacks: Mapping[Stack, int], is_running: bool) -> bool:
    places: Counter[Stack] = Counter()
    for stack, count in stacks.items():
        places[stack if is_running else waits.select_own_frames(stack)] += count
    return (
        max(places.values(), default=0) < (1 if is_running else _MIN_STILL_SHARE) * places.total()
    )


def describe_thread(
    pid: int,
    sampled: PythonThread,
    before: ThreadState | None,
    after: ThreadState | None,
    is_distributed: bool,
) -> ThreadEvidence:
    """Describe a thread by its stacks, and by its state before and after they were sampled."""
    stack = sampled.usual_stack
    states = {each.state for each in (before, after) if each}
    state = next(iter(states)) if len(states) == 1 else ""
    kernel_function = safe_text(read_wchan(pid, after.id)) if after else ""
    waits_on = waits.find_wait(stack, is_distributed, state, kernel_function)
    # Only a line of the user's that is seen not to loop shows that the thread comes there anew.
    line = next(iter(waits.select_own_frames(stack)), None)
    sleeps_in_library = waits_on is Wait.SLEEP and stack[:1] != (line,)
    polls = sampled.is_in_while_loop or sleeps_in_library
    takes_turns = waits_on in _WOKEN_BY_TURNS and line and line.text and not polls
    counts_wakes = waits_on in _WOKEN_BY_DATA or takes_turns
    return ThreadEvidence(
        pid=pid,
        name=sampled.name,
        frames=_shorten(stack),
        waits_on=waits_on,
        call=waits.find_collective(stack) if waits_on is Wait.COLLECTIVE else None,
        phase=waits.find_phase(stack),
        is_running=state == "R",
        woke="R" in states or bool(before and after and before.switches != after.switches),
        moved=_has_moved(sampled.stacks, state == "R"),
        polls=polls,
        progress=after.switches if after and counts_wakes else 0,
    )


def with_asleep_time(thread: ThreadEvidence, state: ThreadState | None) -> ThreadEvidence:
    asleep_s = read_asleep_s(thread.pid, state.id) if state and not thread.woke else None
    return replace(thread, asleep_s=asleep_s and round(asleep_s, 1))


def match_states(
    pid: int, sampled: Sequence[PythonThread], states: Mapping[int, ThreadState]
) -> list[tuple[PythonThread, int | None]]:
    """Pair each Python thread with the kernel's id for it, the main thread first."""
    by_inner_id: dict[int | None, int] = {s.inner_id: s.id for s in states.values()}
    pairs = [(thread, by_inner_id.get(thread.id)) for thread in sampled]
    if not any(thread_id == pid for _, thread_id in pairs):
        named = (n for n, thread in enumerate(sampled) if thread.name == MAIN_THREAD_NAME)
        if (number := next(named, 0 if len(sampled) == 1 else None)) is None:
            pairs.append((PythonThread(), pid))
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
    tests: list[Callable[[ThreadEvidence], bool]] = [lambda t: t.waits_on is Wait.DEBUGGER]
    is_passive = main.waits_on in _PASSIVE_WAITS or (main.waits_on is Wait.SLEEP and main.polls)
    if is_passive and not (main.is_running or main.moved):
        tests.append(lambda t: t.waits_on in _PEER_WAITS)
        if main.waits_on is not Wait.REQUESTS:
            tests.append(lambda t: t.waits_on is Wait.LOADER)
            tests.append(lambda t: t.waits_on is Wait.LOCK and has_own_code(t))
        if waits.is_joining(main.frames) or main.waits_on is Wait.SLEEP:
            tests.append(lambda t: t.phase is not None and has_own_code(t))
        if waits.is_joining(main.frames):
            tests.append(lambda t: t is not main and has_own_code(t) and not t.polls)
            tests.append(lambda t: t is not main and has_own_code(t))
    return next((n for test in tests for n, thread in enumerate(threads) if test(thread)), 0)


def measure_peer_wait_pct(stacks: Mapping[Stack, int], is_distributed: bool) -> float | None:
    """Return the share of these samples that wait for other ranks, or for the GPU that does."""
    waiting = (
        n for s, n in stacks.items() if waits.find_stack_wait(s, is_distributed) in _PEER_WAITS
    )
    return round(100 * sum(waiting) / sum(stacks.values())) if stacks else None
