"""Finds attention that is written out as separate kernels, by their names and order."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.gpu.categories import categories_by_name, is_among, number_runs
from gputop.analysis.steps.detect import find_steps
from gputop.base.arrays import Array, group_by
from gputop.kernels.kinds import NameKind
from gputop.model.report import Category

_MAX_BETWEEN = 24  # kernels between the two products
_MIN_SOFTMAXES = 2


def _may_be_batched(index: TraceIndex, events: Array) -> Array:
    """Return which products are not known to be a linear layer's."""
    if index.trace.stack is None:
        return np.ones(len(events), bool)
    sites, inverse = np.unique(index.trace.stack[events], return_inverse=True)
    operators = (site and index.trace.stacks.sites[site - 1].operator for site in sites.tolist())
    is_linear = [bool(each) and each.name in ("aten::mm", "aten::addmm") for each in operators]
    return np.take(~np.array(is_linear, bool), inverse)


@cached_on_index
def _is_softmax(index: TraceIndex) -> Array:
    is_named = index.has_name(NameKind.SOFTMAX) & ~index.has_name(NameKind.LOG_SOFTMAX)
    return np.asarray(is_named & is_among(categories_by_name(index), [Category.REDUCTION]))


def _between_products(index: TraceIndex, events: Array) -> Array:
    """Return the runs of simple kernels of one stream that hold a softmax and join two products."""
    categories, is_softmax = categories_by_name(index)[events], _is_softmax(index)[events]
    is_member = is_softmax | is_among(categories, [Category.ELEMENTWISE, Category.COPY])
    is_member &= index.is_kernel[events]
    runs, bounds = number_runs(is_member), events[~is_member]  # run n lies after bound n - 1
    is_product = is_among(categories[~is_member], [Category.MATMUL])
    is_product[is_product] = _may_be_batched(index, bounds[is_product])
    fits = np.append(False, is_product) & np.append(is_product, False)
    fits &= np.bincount(runs, is_softmax, len(fits)) > 0
    fits &= np.bincount(runs, is_member, len(fits)) <= _MAX_BETWEEN
    return np.compress(is_member & fits[runs], events)


@cached_on_index
def find_written_out_attention(index: TraceIndex, device: int) -> tuple[Array, int]:
    """Return the kernels that pass over attention's scores, and how many are softmaxes."""
    events = index.events_by_device[device]
    if not _is_softmax(index)[events].any():
        return events[:0], 0
    # Keep the copies to the host, so that each ends a run: attention has none inside it.
    events = events[index.is_kernel[events] | index.is_dtoh[events]]
    streams = group_by(index.trace.stream, events)
    found = np.concatenate([_between_products(index, stream) for _, stream in streams])
    count = int(_is_softmax(index)[found].sum())
    if count == len(found) and (steps := find_steps(index, device)) and count < 1.5 * steps.count:
        return events[:0], 0  # a lone softmax, once in a step, may be the model's output
    return (found, count) if count >= _MIN_SOFTMAXES else (events[:0], 0)
