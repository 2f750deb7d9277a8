"""Gives the events of a Kineto trace their sites, from its Python frames and its operators."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from gputop.base.arrays import Array
from gputop.formats.chrome.autograd import ACCUMULATE_GRAD, NODE_PREFIX, find_forward_rows
from gputop.formats.chrome.call_tree import EMPTY_STACK, CallTree, parse_frame
from gputop.formats.chrome.operator_args import NO_SEQUENCE, OperatorArgs
from gputop.formats.untrusted import MAX_TOTAL_DEPTH, sanitize_stacks
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.model.stacks import NO_STACK, Operator, Site, StackTableBuilder
from gputop.model.trace import EventKind, Trace

_MIN_FRAME_NS = 200_000  # a shorter call explains no gap, and needs no site
_BATCH_ROWS = 1 << 14
_NO_ROW = -1
_CUT_WARNING = "Later stacks were left out, as too many differ. Trace fewer steps."


class _Context(msgspec.Struct, frozen=True, gc=False):
    """What a thread is doing at one moment."""

    stack: int = EMPTY_STACK
    operator_row: int = _NO_ROW
    is_backward: bool = False


_OUTSIDE = _Context()


class _SiteFinder:
    """Follows the host's events in order of time, with the scopes that are open on each thread."""

    def __init__(self, host: Trace, args: OperatorArgs) -> None:
        self.table = StackTableBuilder()
        self._host, self._args = host, args
        self._tree = CallTree()
        names = np.unique(host.name[host.kind == EventKind.FRAME]).tolist()
        self._frames = {name: frame for name in names if (frame := parse_frame(host.names[name]))}
        self._forward_rows = find_forward_rows(host, args)
        self._forward_stacks: dict[int, int] = {}  # by the row of an operator with a number
        self._last_node_stacks: dict[int, int] = {}  # by thread
        self._site_ids: dict[tuple[int, Operator | None, bool], int] = {}
        self.depth_left = MAX_TOTAL_DEPTH

    def _enter_operator(
        self, outer: _Context, row: int, thread: int, name: str, args_row: int
    ) -> _Context:
        args, stack, is_backward = self._args, outer.stack, outer.is_backward
        if name.endswith(ACCUMULATE_GRAD):
            return _Context(self._last_node_stacks.get(thread) or stack, row, True)
        if args.forward_threads[args_row] or name.startswith(NODE_PREFIX):
            stacks = {self._forward_stacks.get(each) for each in self._forward_rows.get(row, ())}
            forward = (len(stacks) == 1 and stacks.pop()) or EMPTY_STACK
            self._last_node_stacks[thread] = forward
            return _Context(forward or stack, row, True)
        if args.call_stacks[args_row] and not (self._frames or is_backward):
            stack = self._tree.parse(args.call_stacks[args_row])
        if args.sequences[args_row] != NO_SEQUENCE:
            self._forward_stacks[row] = stack
        return _Context(stack, row, is_backward)

    def _events(self, calls: Array) -> Iterator[tuple[int, ...]]:
        """Yield the scopes and these calls by start, a call after the scopes that start with it."""
        host = self._host
        is_frame = (host.kind == EventKind.FRAME) & np.isin(host.name, list(self._frames))
        rows = np.append(np.flatnonzero(is_frame | (host.kind == EventKind.OPERATOR)), calls)
        rows = rows[np.argsort(host.start[rows], kind="stable")]
        columns = (host.kind, host.thread, host.name, host.start, host.end, host.correlation)
        for first in range(0, len(rows), _BATCH_ROWS):
            batch = rows[first : first + _BATCH_ROWS]
            yield from zip(batch.tolist(), *(each[batch].tolist() for each in columns), strict=True)

    def find_contexts(self, calls: Array) -> Iterator[tuple[int, _Context]]:
        """Yield the row and the context of each of these calls, and of each long Python call."""
        open_scopes: dict[int, list[tuple[int, _Context]]] = defaultdict(list)  # with their ends
        call_kind, frame_kind = EventKind.CALL.value, EventKind.FRAME.value
        for row, kind, thread, name, start, end, args_row in self._events(calls):
            scopes = open_scopes[thread]
            # Times are rounded, so that a scope may overlap its neighbour or outlast its parent.
            moment = start if kind == call_kind else (start + end) // 2
            while scopes and scopes[-1][0] <= moment:
                scopes.pop()
            outer = scopes[-1][1] if scopes else _OUTSIDE
            if kind == call_kind:
                yield row, outer
            elif kind == frame_kind:
                stack = self._tree.push(outer.stack, self._frames[name])
                scopes.append((end, _Context(stack, outer.operator_row, outer.is_backward)))
                if end - start >= _MIN_FRAME_NS:
                    yield row, _Context(stack, _NO_ROW, outer.is_backward)
            else:
                inner = self._enter_operator(outer, row, thread, self._host.names[name], args_row)
                scopes.append((end, inner))

    def site_id(self, context: _Context, is_later_launch: bool = False) -> int:
        host, operator = self._host, None
        if (row := context.operator_row) != _NO_ROW:
            name = host.names[host.name[row]].removeprefix(NODE_PREFIX)
            operator = self._args.describe(name, host.correlation[row])
            if is_later_launch:
                operator = msgspec.structs.replace(operator, is_later_launch=True)
        if (key := (context.stack, operator, context.is_backward)) not in self._site_ids:
            frames = self._tree.frames(context.stack) if self.depth_left > 0 else ()
            self.depth_left -= len(frames)
            self._site_ids[key] = self.table.add(Site(frames, operator, context.is_backward))
        return self._site_ids[key]


def _launch_sites(finder: _SiteFinder, ids: Array, contexts: dict[int, _Context]) -> Iterator[int]:
    """Yield the site of each GPU event, given its correlation id."""
    launched = set()
    for context in map(contexts.get, ids.tolist()):
        yield finder.site_id(context, context.operator_row in launched) if context else NO_STACK
        launched.add(context and context.operator_row)


def add_sites(trace: Trace, args: OperatorArgs) -> Trace:
    """Return the trace with sites, if it has stacks or shapes.

    The `correlation` of each operator is its row in `args`.
    """
    host = trace.host
    if not host or not (args.has_shapes_or_stacks or (host.kind == EventKind.FRAME).any()):
        return trace
    is_call = host.kind == EventKind.CALL
    is_launch = is_call & (host.correlation != 0) & np.isin(host.correlation, trace.correlation)
    is_sync = is_call & host.name_matches(name_pattern(NameKind.SYNC_CALL))
    finder = _SiteFinder(host, args)
    host_contexts: dict[int, _Context] = {}  # by row
    launches: dict[int, _Context] = {}  # by correlation id
    for row, context in finder.find_contexts(np.flatnonzero(is_launch | is_sync)):
        if is_sync[row] or not is_launch[row]:
            host_contexts[row] = context
        key = int(host.correlation[row])
        if is_launch[row] and launches.setdefault(key, context) != context:
            launches[key] = _OUTSIDE  # CUPTI can repeat an id for ever
    on_gpu = np.fromiter(_launch_sites(finder, trace.correlation, launches), np.uint32, len(trace))
    is_cut = finder.depth_left <= 0
    on_host = np.zeros(len(host), np.uint32)
    on_host[list(host_contexts)] = list(map(finder.site_id, host_contexts.values()))
    stacks = sanitize_stacks(finder.table.build())
    if not stacks.sites:
        return trace
    host = replace(host, stack=on_host, stacks=stacks)
    trace = replace(trace, stack=on_gpu, stacks=stacks, host=host)
    return trace.with_warnings(_CUT_WARNING) if is_cut else trace
