"""Kineto's datagrams and config, dyno's requests, and the registry's replies to polls."""

import json
import os
import struct
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.linux.procfs import read_stat
from gputop.profiler.kineto import config
from gputop.profiler.kineto.address import TraceRequest
from gputop.profiler.kineto.server import wire
from gputop.profiler.kineto.server.poll_socket import Sender
from gputop.profiler.kineto.server.registry import PollerRegistry
from gputop.service.dyno import wire as rpc
from tests.support.kineto_jobs import REQUESTS, datagram

INT = st.integers(-(2**31), 2**31 - 1)
POLLS = st.tuples(st.integers(0, 3), st.integers(0, 2**40), st.lists(INT, min_size=1, max_size=11))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
CALLS = [
    "getStatus",
    "getVersion",
    "setKinetOnDemandRequest",
    "dcgmProfPause",
    "dcgmProfResume",
    "other",
]


def test_a_poll_that_pytorch_sent():
    sent = bytes.fromhex("24" + "00" * 7 + "726571" + "00" * 29 + "03000000 05000000")
    sent += bytes.fromhex("9210000000000000 8f220000 82220000 81220000 e5090000 e4090000")
    assert wire.decode(sent) == wire.Poll(False, 4242, (8847, 8834, 8833, 2533, 2532))


@given(POLLS)
def test_any_poll_decodes(poll):
    mask, job, pids = poll
    assert wire.decode(datagram(*poll)) == wire.Poll(mask < 2, job, tuple(pids))


@given(POLLS, st.data())
def test_a_poll_that_is_cut_or_lengthened_is_refused(poll, data):
    whole = datagram(*poll)
    cut = whole[: data.draw(st.integers(0, len(whole) - 1))]
    for damaged in (cut, whole + data.draw(st.binary(min_size=1))):
        with pytest.raises(ValueError):
            wire.decode(damaged)


@given(POLLS, st.integers(0, 99), st.binary(max_size=120))
def test_any_datagram_is_a_message_or_a_value_error(poll, position, noise):
    whole = datagram(*poll)
    for damaged in (noise, whole[:position] + noise[:4] + whole[position + 4 :]):
        with suppress(ValueError):
            message = wire.decode(damaged)
            assert isinstance(message, wire.GpuRegistration) or len(damaged) == 56 + 4 * len(
                message.pids
            )


@given(st.text(), st.lists(INT), st.integers(0, 2**63 - 1), INT)
def test_any_trace_request_decodes(text, pids, job, limit):
    sent = {"fn": CALLS[2], "config": text, "pids": pids, "job_id": job, "process_limit": limit}
    framed = rpc.encode(sent)
    assert rpc.parse_length(framed[:4]) == len(framed) - 4
    assert rpc.decode(framed[4:]) == rpc.GputraceRequest(text, pids, job, limit)


@given(
    st.sampled_from(CALLS),
    st.dictionaries(st.sampled_from(["config", "pids", "job_id", "duration_s", "x"]), JSON),
    st.sampled_from([request["body"].encode() for request in REQUESTS.values()]),
    st.integers(0, 300),
    st.binary(),
)
def test_any_body_is_a_request_or_a_value_error(name, keys, real, position, noise):
    made = json.dumps(keys | {"fn": name}).encode()
    deep = b'{"fn":"getStatus","x":' + b"[" * 50_000
    for body in (made, noise, real[:position], real[:position] + noise + real[position:], deep):
        with suppress(ValueError):
            assert isinstance(rpc.decode(body), rpc.DynoRequest)


@given(INT)
def test_a_length_is_within_the_limit_or_refused(length):
    with suppress(ValueError):
        assert 0 <= rpc.parse_length(struct.pack("=i", length)) <= rpc.MAX_REQUEST_BYTES


@given(st.lists(st.text("AB=#\r 1-", max_size=6) | st.just("PROFILE_START_TIME=")).map("".join))
def test_a_config_that_is_accepted_has_only_lines_that_kineto_reads(text):
    with suppress(ValueError):
        parsed = config.parse_config(text)
        assert all(line.count("=") == 1 for line in parsed.to_text().split("\n")[:-1])
        assert parsed.start_s(1) > 0


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("/a/t.json", "/a/t_7.json"),
        ("/a/t.pt.trace.json", "/a/t_7.pt.trace.json"),
        ("/a.json/t.json.gz", "/a_7.json/t.json.gz"),
        ("/a/t", "/a/t"),
    ],
)
def test_the_files_name(path, file):
    assert config.path_with_pid(path, 7) == file


def test_a_reply_is_never_left_for_the_next_poll_to_read():
    replies = []
    registry = PollerRegistry(lambda _, reply: not replies.append(reply[40:]))

    def answer(ago_s):
        replies.clear()
        registry.handle_datagram(
            datagram(), Sender(b"", os.getpid(), os.getuid(), time.time() - ago_s)
        )
        return replies.copy()

    assert answer(9) == []  # too late to be read
    assert (answer(0), answer(0)) == ([b""], [])  # the second of a double poll
    request = TraceRequest(
        [os.getpid()], read_stat(os.getpid()).start_ticks, "A=1\n", after_silence=True
    )
    registry.add_request(request, os.getuid(), lambda _: None)
    assert [answer(-second) for second in (1, 2, 3)] == [[], [b"A=1\n"], [b""]]


@pytest.mark.parametrize("start", ["PROFILE_START_TIME={}", "ACTIVITIES_ITERATIONS=2"])
def test_a_trace_that_starts_long_after_its_request_is_not_the_jobs_own_profile(start):
    registry, now = PollerRegistry(lambda *_: True), time.time()

    def is_ours_after(*polls):
        for second, mask in polls:
            registry.handle_datagram(
                datagram(mask), Sender(b"", os.getpid(), os.getuid(), now + second)
            )
        return registry.pollers()[0].status().ours

    text = start.format(round(now * 1000) + 8000)
    registry.add_request(
        TraceRequest([os.getpid()], read_stat(os.getpid()).start_ticks, text), os.getuid(), id
    )
    assert is_ours_after((1, 3), (2, 3), (6, 3), (8, 1))
    assert not is_ours_after((10, 3), (20, 1))
