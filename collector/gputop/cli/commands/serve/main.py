"""`gputop serve`: the collector alone."""

import argparse
import asyncio
import dataclasses
import logging
import os
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec.structs import replace

from gputop.base import log
from gputop.base.text import safe_text
from gputop.cli.config import resolve_config, sampling_from_config
from gputop.cli.output import print_failure, print_json, print_note
from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.limits import raise_open_file_limit
from gputop.model.config import Config
from gputop.model.dcgm import AUTO, EMBEDDED
from gputop.model.sampling import SamplingOptions
from gputop.profiler.kineto.address import KinetoAddress
from gputop.service.address import own_socket_path
from gputop.service.server.collector import Collector
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.listener import listen
from gputop.service.server.users import UserQuotas
from gputop.sources.local import LiveSource


def _log(text: str) -> None:
    print_note(f"gputop: {text}")


async def _warn_if_no_driver(collector: Collector) -> None:
    if error := (await collector.sampler.fresh_snapshot()).error:
        print_failure(error)
        _log("serving all the same, and looking for the driver every few seconds")


async def _print_json_snapshots(collector: Collector, interval_s: float) -> None:
    """Off the loop, since a reader that stalls must not stall the collector."""
    sampler, sent = collector.sampler, 0
    sampler.request_interval(_print_json_snapshots, interval_s)
    snapshot = await sampler.fresh_snapshot()
    with suppress(OSError):
        while True:
            events, sent = sampler.log.after(sent), sampler.log.count
            await run_in_daemon_thread(partial(print_json, replace(snapshot, events=events)))
            snapshot = await sampler.next(snapshot, interval_s)
    _log("stdout is closed, so --use_JSON has ended")


def _build_sampling(options: argparse.Namespace, config: Config) -> SamplingOptions:
    """dynolog's GPU monitor starts a DCGM engine of its own."""
    own = options.own_dcgm and config.dcgm == AUTO and not options.dcgm
    return dataclasses.replace(
        sampling_from_config(config),
        dcgm=EMBEDDED if own else config.dcgm,
        dcgm_library=options.dcgm_library,
    )


async def _start_exporter(
    address: tuple[str, int],
    collector: Collector,
    guests: UserQuotas,
    config: Config,
    stack: AsyncExitStack,
) -> str:
    """Says where. Only now is prometheus-client loaded."""
    from gputop.service.exporter.pages import MetricsCache
    from gputop.service.exporter.server import serve_metrics

    pages = MetricsCache(collector.sampler, config.interval, guests)
    port = await stack.enter_async_context(serve_metrics(pages, *address, config.dcgm))
    return f"on port {port} of {safe_text(address[0]) or 'every address'} for Prometheus"


async def _serve(options: argparse.Namespace, config: Config) -> None:
    stop, path = asyncio.Event(), options.socket or own_socket_path()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    shared, guests = os.geteuid() == 0 and not options.private, UserQuotas(options.owners_attach)
    post = PollServerSupervisor(KinetoAddress.from_environment(), _log)
    source = LiveSource(_build_sampling(options, config), lambda: [p.pid for p in post.pollers()])
    collector = Collector(config.interval, source)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(collector.close)
        await stack.enter_async_context(listen(collector, path, guests if shared else None))
        places = [safe_text(str(path)) + " for all users" * shared]
        if port := options.dyno_port:
            from gputop.service.dyno.gputrace import GputraceHandler
            from gputop.service.dyno.server import serve_dyno

            gputrace = GputraceHandler(post, collector.sampler, guests, _log)
            dyno = serve_dyno(collector, gputrace, port, options.dyno_remote, _log)
            await stack.enter_async_context(dyno)
            places.append(f"on port {port} for dyno")
        if options.prometheus:
            places.append(
                await _start_exporter(options.prometheus, collector, guests, config, stack)
            )
        _log(f"listening at {', and '.join(places)}")
        duties = [post.run(), _warn_if_no_driver(collector)]
        duties += [_print_json_snapshots(collector, options.report_s)] if options.report_s else []
        for duty in duties:
            stack.callback(asyncio.create_task(duty).cancel)
        await stop.wait()


def run(options: argparse.Namespace) -> int:
    log.enable(logging.INFO)
    raise_open_file_limit()
    asyncio.run(_serve(options, resolve_config(options)))
    return 0
