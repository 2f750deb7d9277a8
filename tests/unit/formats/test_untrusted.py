"""Unsafe text, absurd numbers and unmasked commands from a file or another host."""

import gzip
import json
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, ProcessState
from gputop.fleet.remote_client import validate_reply
from gputop.formats.chrome.writer import save_trace
from gputop.formats.file import read_file
from gputop.formats.untrusted import are_sanitized, decode_untrusted
from gputop.history.recording import RecordingReader
from gputop.model.capture import CaptureInfo
from gputop.model.gpu import Alert
from gputop.model.snapshot import Process, Snapshot
from gputop.service import protocol
from tests.fakes.fleet import sample_of
from tests.fakes.host import snapshot_at
from tests.support.chrome_files import document, kernel, on_host, opened
from tests.support.planted_secrets import MARK, plant
from tests.support.profiler_files import rocprof_process, rocprof_text, written
from tests.support.traces import trace

COMMANDS = [safe_text(" ".join(arguments)) for arguments in plant(random.Random(0))]
COMMAND, MASKED = f"serve --api-key {MARK} --port 80", "serve --api-key ******** --port 80"
INFO = CaptureInfo(pid=7, command=COMMAND, start_ns=1, end_ns=2)


def snapshot(host):
    rows = tuple(Process(pid, command=command) for pid, command in enumerate(COMMANDS, 1))
    return replace(snapshot_at(1, 1, 1), host=host, processes=rows[::2], ancestors=rows[1::2])


# Text that needs making safe is read by another path.
@pytest.mark.parametrize("host", ["node1", "node\x1b"])
def test_a_recording(tmp_path, host):
    (read,) = RecordingReader(written(tmp_path / "log", msgspec.json.encode(snapshot(host))))
    assert MARK not in repr(read)
    assert read.processes[0].command == "serve --hf-token ******** -v"


def test_another_host():
    masked = validate_reply(protocol.SnapshotUpdate(snapshot("node1")))
    assert MARK not in repr(masked)
    assert validate_reply(masked) is masked
    assert validate_reply(protocol.CaptureDone(1, 7, INFO)).info.command == MASKED
    error = Failure("gpu_stuck", "Stuck.", "Wait.", (ProcessState(7, COMMAND),))
    assert validate_reply(protocol.CaptureFailed(1, 7, error)).error.processes[0].command == MASKED


def test_a_capture_that_is_opened_and_saved_again(tmp_path):
    save_trace(trace([("k", 0, 1)], command=COMMAND), tmp_path / "old.json")
    (found,) = read_file(tmp_path / "old.json")
    save_trace(found, tmp_path / "new.json.gz")
    saved = json.loads(gzip.decompress((tmp_path / "new.json.gz").read_bytes()))
    assert found.info.command == saved["gputop"]["capture"]["command"] == MASKED


def test_pytorchs_traces(tmp_path):
    stamped = document([kernel()], gputopKineto=msgspec.to_builtins(INFO))
    call = on_host("cudaLaunchKernel", 1, 1)
    name = {"ph": "M", "name": "process_name", "pid": call["pid"], "args": {"name": COMMAND}}
    for content in (stamped, document([name, call, kernel()])):
        assert opened(tmp_path, content).info.command == MASKED


def test_rocprofs_arguments_are_masked_whole(tmp_path):
    process = rocprof_process([(10, 20, "k")])
    process["metadata"]["command"] = ["serve", "--api-key", f"a {MARK}", "--port", "80"]
    (found,) = read_file(written(tmp_path / "trace", rocprof_text(process)))
    assert found.info.command == MASKED


GOOD = sample_of(1, 0)
TEXTS = st.just("plain") | st.text(max_size=3) | st.just("x" * 20_000)
FLOATS = st.just(1.5) | st.floats()


@given(st.integers(0, 7), TEXTS, FLOATS)
def test_the_quick_check_passes_only_what_the_full_one_leaves_alone(index, text, number):
    first, *others = GOOD.gpus
    gpu_changes = [
        {"name": text},
        {"throttle_reasons": ("", text)},
        {"alerts": (Alert("xid", "error", text, ""),)},
        {"sm_active_pct": number, "power_w": number},
    ]
    changes = [
        *({"gpus": (*others, replace(first, **change))} for change in gpu_changes),
        {"processes": (*GOOD.processes, replace(GOOD.processes[0], pod=text))},
        {"error": Failure("code", "message", text)},
        {"warnings": (text,)},
        {"cpu_pct": number},
    ]
    changed = replace(GOOD, **changes[index])
    safe = decode_untrusted(msgspec.json.encode(changed), Snapshot)
    assert are_sanitized([GOOD])
    assert validate_reply(protocol.SnapshotUpdate(changed)).snapshot == safe
