"""The demo: a made-up host with a past, whose captures are recordings of real jobs."""

from gputop.service.server.collector import Collector
from gputop.service.server.demo.captures import BACKEND
from gputop.service.server.demo.evidence import gather_evidence
from gputop.service.server.demo.host import DemoHost
from gputop.service.server.demo.past import DemoPast


def start_demo_collector(interval_s: float) -> Collector:
    host = DemoHost()
    return Collector(interval_s, host, BACKEND, past=DemoPast(host), gather=gather_evidence)
