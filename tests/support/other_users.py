"""Connections to a collector as another user."""

import asyncio
import socket
from contextlib import asynccontextmanager

from gputop.service import protocol
from gputop.service.client import Client
from tests.support.kineto_jobs import acting_as


def connect_as(path, uid):
    with acting_as(uid):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(path))
    return connection


@asynccontextmanager
async def client_of(node, uid):
    reader, writer = await asyncio.open_unix_connection(sock=connect_as(node.socket, uid))
    assert isinstance(await protocol.read_reply(reader), protocol.Hello)
    client = Client(reader, writer)
    try:
        yield client
    finally:
        client.close()
