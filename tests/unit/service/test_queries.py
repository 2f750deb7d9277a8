"""Signals, environments and the history, through the socket."""

import errno
import signal
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace

from gputop.base.masking import MASK
from gputop.errors.failure import GputopError
from gputop.linux.environment import mask_environment
from gputop.linux.procfs import parse_stat
from gputop.model.snapshot import Process
from gputop.service.client import Client, connect
from gputop.service.server import queries
from gputop.service.server.collector import Collector
from gputop.service.workers import tasks
from tests.fakes.host import START, MadeUpHost, collector_with_a_past
from tests.support import containers


@pytest.fixture
def sleeper():
    environment = {"HF_TOKEN": "hf_abc", "EPOCHS": "3\x1b"}
    with subprocess.Popen(
        ["/bin/cat"], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdin.write(b"\n")
        child.stdin.flush()
        child.stdout.readline()
        with open(f"/proc/{child.pid}/stat", "rb") as stat:
            child.row = Process(child.pid, start_ticks=parse_stat(stat.read()).start_ticks)
        yield child
        child.kill()


@pytest.fixture
async def client():
    collector = Collector(1, MadeUpHost(1, 1))
    client = Client(*await collector.connect())
    yield client
    client.close()
    await collector.close()


async def code_of(awaitable):
    with pytest.raises(GputopError) as caught:
        await awaitable
    return caught.value.failure.code


@pytest.mark.parametrize("pidfd", [True, False])
async def test_a_signal_reaches_only_the_same_process(client, sleeper, monkeypatch, pidfd):
    def missing(*_):
        raise OSError(errno.ENOSYS, "")

    if not pidfd:
        monkeypatch.setattr(signal, "pidfd_send_signal", missing, raising=False)
    row = sleeper.row
    earlier_owner = replace(row, start_ticks=row.start_ticks - 1)
    assert await code_of(client.signal(earlier_owner, "KILL")) == "no_such_process"
    assert (
        await code_of(client.signal(replace(row, start_ticks=None), "KILL")) == "unverified_process"
    )
    assert await code_of(client.signal(row, "SEGV")) == "bad_request"
    assert await code_of(client.environment(earlier_owner)) == "no_such_process"
    await client.signal(row, "TERM")
    assert sleeper.wait(20) == -signal.SIGTERM
    assert await code_of(client.signal(row, "KILL")) == "no_such_process"
    client.subscribe(1)
    assert (await client.snapshot()).events[-1].message == f"Process {row.pid} was sent SIGTERM."


async def test_secrets_stay_in_the_collector_until_asked_for(client, sleeper):
    masked = await client.environment(sleeper.row)
    assert [(v.name, v.value) for v in masked] == [("EPOCHS", "3\\x1b"), ("HF_TOKEN", MASK)]
    assert (await client.environment(sleeper.row, reveal=True))[1].value == "hf_abc"


def test_what_counts_as_a_secret():
    secrets = {
        **dict.fromkeys(("WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "MYSQL_PWD"), "x"),
        **dict.fromkeys(("github_token", "DB_PASS", "SENTRY_DSN", "SLURM_JWT", "APIKEY"), "x"),
        **dict.fromkeys(("DBPWD", "REDISPASS", "apiKeyValue", "OTLP_HEADERS", "ADMIN_TOKENS"), "x"),
        "E": "Authorization: Basic abc",
        "F": "https://hooks.example.com/services/abc",
        "G": "-u ana:pw",
        "https_proxy": "http://ana:pw@proxy:3128",
        "A": "sk-abcdefghijklmnop",
        "B": '{"password": "x"}',
        "C": "serve --api-key abc",
        "D": "https://blob/x?sv=1&sig=abc",
        "BROKER": "amqp://abc@mq",
        "NOTIFY": "hooks.example.com/services/abc",
        "FLOW": "https://example.com/webhook-test/abc",
        "TUNNEL": "eyJhIjoiYWJjIiwicyI6ImFiYyJ9",
        "VAULT": "-----BEGIN PGP MESSAGE-----\nabc",
        "H": "hf_abcdefghijkl",
    }
    plain = {"PWD": "/a", "PATH": "/b", "TOKENIZERS_PARALLELISM": "1", "MASTER_ADDR": "http://a:1"}
    plain |= {"OLDPWD": "/c", "MAX_TOKENS": "512"}
    assert {v.name for v in mask_environment(secrets | plain, False) if v.value == MASK} == set(
        secrets
    )


def test_another_users_process_is_refused_with_the_fix(sleeper):
    containers.need_root()
    script = f"""
from gputop.errors.failure import GputopError
from gputop.linux.process import read_process_environment, send_signal
for action, last in ((send_signal, "TERM"), (read_process_environment, True)):
    try:
        action(*{sleeper.row.identity}, last)
    except GputopError as error:
        print(error.failure.code)
"""
    command = [*containers.as_user(containers.USER, reading_all=True), sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True).split() == ["not_yours"] * 2
    assert sleeper.poll() is None


async def test_a_stuck_process_does_not_hold_the_collector(client, sleeper, monkeypatch):
    stuck = threading.Event()
    monkeypatch.setattr(queries, "_QUERY_TIMEOUT_S", 0.05)
    monkeypatch.setattr(tasks, "read_process_environment", lambda *_: stuck.wait())
    assert await code_of(client.environment(sleeper.row)) == "process_stuck"
    stuck.set()


async def test_nothing_is_signalled_from_the_demo(sleeper):
    async with connect(demo=True) as client:
        client.subscribe(1)
        await client.snapshot()
        assert await code_of(client.signal(sleeper.row, "TERM")) == "only_recorded"
    assert sleeper.poll() is None


async def test_a_client_that_joins_sees_the_past_and_then_misses_no_event():
    collector = collector_with_a_past(8, 8, 200)
    client = Client(*await collector.connect())
    history = await client.history()
    client.subscribe(0.1)
    first = await client.snapshot()
    busy = history.track_for(first.gpus[0]).series("utilization_pct", START + 200, 1, 201)
    assert (busy[0], busy[45], None in busy[1:]) == (None, 15, False)
    assert [e.kind for e in first.events] == ["throttled", "idle_sms", "idle_process", "capture"]
    for number in range(4):  # while the client skips samples
        collector.sampler.publish_event("signal", str(number), 1)
        await collector.sampler.next_snapshot(first, 0)
    messages = []
    while "3" not in messages:
        messages += [event.message for event in (await client.snapshot()).events]
    assert messages == ["0", "1", "2", "3"]
    client.close()
    await collector.close()
