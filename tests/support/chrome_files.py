"""Chrome-format files written by the tests."""

import json

from gputop.formats.file import read_file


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


def python_call(name, ts, dur, tid=9):
    return on_host(name, ts, dur, "python_function") | {"tid": tid}


def operator(name, ts, dur, tid=9, sequence=None, forward_thread=0, inputs=None):
    """Return an operator's event. Each of `inputs` is its dimensions, its type and its value."""
    args = (
        {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": forward_thread}
    )
    if inputs:
        keys = ("Input Dims", "Input type", "Concrete Inputs")
        args |= zip(keys, zip(*inputs, strict=True), strict=True)
    return on_host(name, ts, dur, "cpu_op", **args) | {"tid": tid}


def launch(ts, tid=9):
    """Return a launch call and its kernel, whose correlation id is the call's time."""
    call = on_host("cudaLaunchKernel", ts, 1, correlation=ts) | {"tid": tid}
    return call, kernel(ts=ts + 5000, dur=1, correlation=ts)
