"""Writes small files as Nsight Systems and ROCm's profilers do, and reads them back."""

import json
import sqlite3
from contextlib import closing, suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from gputop.errors.failure import GputopError
from gputop.formats.source import InputFile

EPOCH = 1_779_630_014_975_716_426
quick = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
thorough = settings(quick, max_examples=80)
names = st.text("abcXYZ<>(),:;\"' é", min_size=1, max_size=12).filter(lambda s: s == s.strip())
# (start, end, name) of kernels that differ in their start
runs = st.lists(
    st.tuples(st.integers(1, 10**12), st.integers(0, 10**9), names),
    min_size=1,
    max_size=8,
    unique_by=lambda run: run[0],
).map(lambda found: sorted((EPOCH + at, EPOCH + at + ns, name) for at, ns, name in found))


def load(reader, path, progress=lambda _: None):
    with path.open("rb") as file:
        source = InputFile(path, file, progress)
        assert reader.READER.recognises(source)
        return reader.READER.read(source).finish()


def recognised(reader, path):
    with path.open("rb") as file:
        return reader.READER.recognises(InputFile(path, file, lambda _: None))


def failure_of(reader, path):
    try:
        load(reader, path)
    except GputopError as error:
        return error.failure
    raise AssertionError("it was read")


def events(trace):
    names = [trace.names[name] for name in trace.name]
    return list(zip(trace.start.tolist(), trace.end.tolist(), names, strict=True))


def named(trace):
    return [(kind, name) for kind, (*_, name) in zip(trace.kind, events(trace), strict=True)]


def warned(trace, words):
    return any(words in warning for warning in trace.info.warnings)


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def survives(reader, path, whole, data):
    """Cut short or with bytes changed, a file gives a trace or one of our errors."""
    indexes = [index for index, byte in enumerate(whole) if byte]  # a database is mostly empty
    broken = bytearray(whole)
    for index in data.draw(st.lists(st.sampled_from(indexes), max_size=4)):
        broken[index] ^= data.draw(st.integers(1, 255))
    written(path, bytes(broken[: data.draw(st.none() | st.integers(0, len(whole)))]))
    with suppress(GputopError):
        if recognised(reader, path):
            assert all((trace.end >= trace.start).all() for trace in load(reader, path))


def write_tables(path, script="", **tables):
    """Each table is a list of dicts, whose keys are its columns."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA page_size = 512; PRAGMA synchronous = OFF")
        for table, rows in tables.items():
            columns = list(dict.fromkeys(key for row in rows for key in row))
            connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            connection.executemany(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                [[row.get(column) for column in columns] for row in rows],
            )
        connection.executescript(script)
    return path


def rocprof_process(kernels, pid=908, strings=(), **records):
    """A process of rocprofv3's JSON. Its second agent is GPU 0, and its third GPU 1."""

    def size(x, y=1):
        return {"x": x, "y": y, "z": 1}

    agents = [
        {"size": 312, "id": {"handle": 70 + node}, "type": 2 if node else 1, "node_id": node}
        | {"cu_count": 304, "product_name": "MI300X", "caches": [{"level": 1}, {"level": 2}]}
        for node in range(3)
    ]
    operations = [
        {"kind": "HIP_RUNTIME_API", "operations": ["hipLaunchKernel", "hipMemcpy"]},
        {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_DEVICE_TO_HOST"]},
    ]
    symbols = [
        {"size": 88, "kernel_id": key, "demangled_kernel_name": f"{name} [clone .kd]"}
        for key, (*_, name) in enumerate(kernels)
    ]
    dispatches = [
        rocprof_record(start, end, key + 1)
        | {
            "dispatch_info": {"size": 72, "agent_id": {"handle": 72}, "queue_id": {"handle": 4}}
            | {"kernel_id": key, "workgroup_size": size(64), "grid_size": size(1000, 2)}
        }
        for key, (start, end, _) in enumerate(kernels)
    ]
    return {
        "metadata": {"pid": pid, "command": ["python", "train.py"]},
        "agents": agents,
        "counters": [],
        "strings": {"buffer_records": operations, "marker_api": list(strings)},
        "kernel_symbols": symbols,
        "host_functions": [],
        "buffer_records": {"kernel_dispatch": dispatches, **records},
    }


def rocprof_record(start, end, correlation, **more):
    return {
        "size": 56,
        "kind": 0,
        "operation": 0,
        "thread_id": 9,
        "correlation_id": {"internal": correlation, "external": 0},
        "start_timestamp": start,
        "end_timestamp": end,
        **more,
    }


def rocprof_text(*processes, **style):
    return json.dumps({"rocprofiler-sdk-tool": processes}, **style)
