"""Reading the protocol's frames, and checking a greeting."""

import asyncio
import os

import pytest

from gputop import __version__
from gputop.errors.failure import GputopError
from gputop.service import protocol


async def test_a_large_message_is_a_sign_of_life_before_it_is_whole():
    reader, progress = asyncio.StreamReader(), asyncio.Event()
    framed = protocol.encode_frame(part := protocol.TraceFilePart(1, 1, os.urandom(200_000)))
    reading = asyncio.create_task(protocol.read_reply(reader, progress.set))
    reader.feed_data(framed[:100_000])
    await progress.wait()
    reader.feed_data(framed[100_000:])
    assert await reading == part


@pytest.mark.parametrize(("host", "code"), [(None, "protocol_mismatch"), ("n1", "host_outdated")])
def test_only_our_own_greeting_is_accepted(host, code):
    protocol.check_hello(protocol.make_hello(uid=7), host)
    with pytest.raises(GputopError) as raised:
        protocol.check_hello(protocol.Hello(1, __version__, protocol.FEATURES[:-1]), host)
    assert raised.value.failure.code == code
