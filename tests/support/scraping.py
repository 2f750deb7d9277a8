"""An exporter over a made-up host, and ways to read its page."""

import asyncio
import http.client
import socket
from contextlib import asynccontextmanager, closing
from typing import get_args

from msgspec.structs import fields, replace
from prometheus_client.parser import text_string_to_metric_families

from gputop.model.gpu import MigInstance
from gputop.service.exporter.cache import MetricsCache
from gputop.service.exporter.server import serve_metrics
from gputop.service.server.collector import Collector
from gputop.service.server.users import UserPolicy
from tests.fakes.host import GIB, MadeUpHost

INTERVAL_S = 3600  # so that no sample goes stale on a slow machine


def numeric_keys(struct):
    kinds = {f.name: {f.type, *get_args(f.type)} for f in fields(struct)}
    return [key for key, types in kinds.items() if types & {int, float, bool}]


def fill_unknown(row):
    return replace(row, **{key: 1 for key in numeric_keys(row) if getattr(row, key) is None})


def with_everything(snapshot):
    """Every metric is known, GPU 3 has MIG instances, and GPU 6's process is in a pod."""
    instances = tuple(
        fill_unknown(MigInstance(number, part, f"MIG-{number}{part}", profile, GIB, 40 * GIB, 25.0))
        for number, part, profile in ((1, 0, "1c.3g.40gb"), (1, 1, "2c.3g.40gb"), (2, 0, "3g.40gb"))
    )
    gpus = [fill_unknown(gpu) for gpu in snapshot.gpus]
    gpus = [replace(gpu, mig_instances=instances) if gpu.index == 3 else gpu for gpu in gpus]
    rows = [replace(p, pod="lab/notebook" if p.gpu == 6 else None) for p in snapshot.processes]
    rows = [replace(p, gpu_instance=2 if p.gpu == 3 else None) for p in rows]
    return replace(fill_unknown(snapshot), gpus=tuple(gpus), processes=tuple(rows))


class Page:
    def __init__(self, text):
        self.text = text.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def find(self, name, /, **labels):
        wanted = {(key, str(value)) for key, value in labels.items()}
        return [s for s in self.samples if s.name == name and wanted <= s.labels.items()]

    def values(self, name, /, **labels):
        return [sample.value for sample in self.find(name, **labels)]


def fetch(port, target="/metrics", method="GET", host="127.0.0.1", **headers):
    with closing(http.client.HTTPConnection(host, port, timeout=20)) as connection:
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        return response, response.read()


def scrape(port, **options):
    response, body = fetch(port, **options)
    assert response.status == 200, body
    return Page(body)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


class Node(MadeUpHost):
    """It is sampled only when a test says so, and `edit` then alters the sample."""

    def __init__(self):
        super().__init__(8, 8, step=100)
        self.edit = lambda snapshot: snapshot
        self.samples = 0
        self.policy = UserPolicy()
        self._turns = asyncio.Semaphore(0)
        self.published = asyncio.Queue()

    async def sample(self):
        await self._turns.acquire()
        self.samples += 1
        return self.edit(self.take())

    async def advance(self):
        self._turns.release()
        await self.published.get()

    async def tick(self, edit=None):
        self.edit = edit or self.edit
        await self.advance()
        return await self.scrape()

    async def scrape(self, names="all"):
        return await asyncio.to_thread(scrape, self.port, target=f"/metrics?names={names}")


@asynccontextmanager
async def exporting(host="127.0.0.1", port=0, **options):
    node = Node()
    collector = Collector(0.001, node)
    node.sampler = collector.sampler
    node.event_log = collector.event_log
    node.sampler.snapshots.add_listener(node.published.put_nowait)
    node.cache = MetricsCache(node.sampler, INTERVAL_S, node.policy)
    try:
        async with serve_metrics(node.cache, host, port, **options) as node.port:
            yield node
    finally:
        await collector.close()
