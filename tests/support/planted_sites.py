"""Gives the events of a hand-written trace the places that they come from."""

from dataclasses import replace

import numpy as np

from gputop.model.stacks import Frame, Site, StackTableBuilder
from tests.support.traces import trace


def user_line(line, text=None):
    return Frame("main", "/home/ml/train.py", line, text=text)


def library_line(line):
    return Frame("run", "/venv/site-packages/timm/layers.py", line)


def module_call(name):
    return Frame("_call_impl", "/venv/site-packages/torch/nn/modules/module.py", 1786, name)


def with_sites(recorded, sites):
    """Return the trace with a site for each event whose name is in `sites`."""
    stacks = StackTableBuilder()
    ids = np.array([stacks.add(sites.get(name, Site())) for name in recorded.names], np.uint32)

    def planted(part):
        return replace(part, stack=ids[part.name], stacks=stacks.build())

    return replace(planted(recorded), host=planted(recorded.host) if recorded.host else None)


def launches(*work):
    """Return a trace of kernels in a row. Each is a site and its microseconds."""
    events, sites, now_ns = [], {}, 0
    for site, length_us in work:
        events.append((sites.setdefault(site, f"k{len(sites)}"), now_ns, length_us * 1000))
        now_ns += length_us * 1000
    return with_sites(trace(events), {name: site for site, name in sites.items()})
