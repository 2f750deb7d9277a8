"""Chrome-format files written by the tests."""

import json

from gputop.formats.read import read_file


def kernel(name="k", ts=10, dur=5, **args):
    position = {"pid": 0, "tid": 7, "ts": ts, "dur": dur}
    return {"ph": "X", "cat": "kernel", "name": name, **position, "args": {"device": 0, **args}}


def on_host(name, ts, dur, cat="cuda_runtime", **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 9,
        "tid": 9,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def document(events, indent=None, **head):
    return json.dumps({**head, "traceEvents": events}, indent=indent).encode()


def opened(folder, content):
    (folder / "t").write_bytes(content)
    (trace,) = read_file(folder / "t")
    return trace


def names(trace):
    return [trace.names[name] for name in trace.name]
