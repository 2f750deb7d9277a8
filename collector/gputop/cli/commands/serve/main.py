"""`gputop serve`: the collector alone."""

import argparse
import asyncio
import dataclasses
import os
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.cli.config import configured, sampling_of
from gputop.cli.output import note, print_failure, print_json
from gputop.linux.blocking import on_daemon_thread
from gputop.linux.limits import allow_many_files
from gputop.model.config import Config
from gputop.model.dcgm import AUTO, EMBEDDED
from gputop.model.sampling import Sampling
from gputop.profiler.kineto.address import Place
from gputop.service.address import own_socket
from gputop.service.server.collector import Collector
from gputop.service.server.kineto_polls import KinetoPost
from gputop.service.server.listener import listen
from gputop.service.server.users import Guests
from gputop.sources.local import LiveSource


def _log(text: str) -> None:
    note(f"gputop: {text}")


async def _warn_of_driver(collector: Collector) -> None:
    if error := (await collector.sampler.recent()).error:
        print_failure(error)
        _log("serving all the same, and looking for the driver every few seconds")


async def _report(collector: Collector, interval_s: float) -> None:
    """Off the loop, since a reader that stalls must not stall the collector."""
    sampler, sent = collector.sampler, 0
    sampler.want(_report, interval_s)
    snapshot = await sampler.recent()
    with suppress(OSError):
        while True:
            events, sent = sampler.log.after(sent), sampler.log.count
            await on_daemon_thread(partial(print_json, replace(snapshot, events=events)))
            snapshot = await sampler.next(snapshot, interval_s)
    _log("stdout is closed, so --use_JSON has ended")


def _sampling(options: argparse.Namespace, config: Config) -> Sampling:
    """dynolog's GPU monitor starts a DCGM engine of its own."""
    own = options.own_dcgm and config.dcgm == AUTO and not options.dcgm
    return dataclasses.replace(
        sampling_of(config),
        dcgm=EMBEDDED if own else config.dcgm,
        dcgm_library=options.dcgm_library,
    )


async def _export(
    address: tuple[str, int],
    collector: Collector,
    guests: Guests,
    config: Config,
    stack: AsyncExitStack,
) -> str:
    """Says where. Only now is prometheus-client loaded."""
    from gputop.service.exporter.pages import Pages
    from gputop.service.exporter.server import serve_metrics

    pages = Pages(collector.sampler, config.interval, guests)
    port = await stack.enter_async_context(serve_metrics(pages, *address, config.dcgm))
    return f"on port {port} of {safe_text(address[0]) or 'every address'} for Prometheus"


async def _serve(options: argparse.Namespace, config: Config) -> None:
    stop, path = asyncio.Event(), options.socket or own_socket()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    shared, guests = os.geteuid() == 0 and not options.private, Guests(options.owners_attach)
    post = KinetoPost(Place.from_environment(), _log)
    source = LiveSource(_sampling(options, config), lambda: [p.pid for p in post.pollers()])
    collector = Collector(config.interval, source)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(collector.close)
        await stack.enter_async_context(listen(collector, path, guests if shared else None))
        places = [safe_text(str(path)) + " for all users" * shared]
        if port := options.dyno_port:
            from gputop.service.dyno.gputrace import Gputrace
            from gputop.service.dyno.server import serve_dyno

            gputrace = Gputrace(post, collector.sampler, guests, _log)
            dyno = serve_dyno(collector, gputrace, port, options.dyno_remote, _log)
            await stack.enter_async_context(dyno)
            places.append(f"on port {port} for dyno")
        if options.prometheus:
            places.append(await _export(options.prometheus, collector, guests, config, stack))
        _log(f"listening at {', and '.join(places)}")
        duties = [post.keep(), _warn_of_driver(collector)]
        duties += [_report(collector, options.report_s)] if options.report_s else []
        for duty in duties:
            stack.callback(asyncio.create_task(duty).cancel)
        await stop.wait()


def run(options: argparse.Namespace) -> int:
    allow_many_files()
    asyncio.run(_serve(options, configured(options)))
    return 0
