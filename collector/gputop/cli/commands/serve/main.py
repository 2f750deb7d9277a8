"""Serves the collector at its socket, and at the ports for dyno and Prometheus."""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from gputop.base import log
from gputop.base.suppress import log_errors
from gputop.cli.commands.serve import Options
from gputop.cli.commands.serve.detach import detach, stop_collector
from gputop.cli.options.config import resolve_config, sampling_options
from gputop.cli.output.console import print_failure, print_json
from gputop.cli.signals import handle_exit_signals
from gputop.history.store.location import history_path
from gputop.history.store.thinning import Limits
from gputop.linux.blocking import run_in_daemon_thread
from gputop.linux.sockets import raise_open_file_limit
from gputop.model.config import Config
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Snapshot
from gputop.profiler.kineto.address import KinetoAddress
from gputop.service.address import own_socket_path
from gputop.service.server.collector import Collector
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.listener import listen
from gputop.service.server.past import StoredPast
from gputop.service.server.users import UserPolicy
from gputop.sources.dcgm.option import AUTO, EMBEDDED
from gputop.sources.local import LiveSource

logger = logging.getLogger(__name__)

_FIRST_ERRORS_S = 0.3


async def _warn_if_no_driver(collector: Collector) -> None:
    if error := (await collector.sampler.fresh_snapshot()).error:
        print_failure(error)
        logger.info("serving all the same, and looking for the driver every few seconds")


async def _print_json_snapshots(collector: Collector, interval_s: float) -> None:
    async def send(snapshot: Snapshot) -> None:
        # Off the loop, since a reader that stalls must not stall the collector.
        await run_in_daemon_thread(partial(print_json, snapshot))

    with log_errors(logger, "print a snapshot", OSError):
        await collector.feed().run(interval_s, send)
    logger.info("stdout is closed, so --use_JSON has ended")


def _build_sampling(options: Options, config: Config) -> SamplingOptions:
    """Return how to sample. As in dynolog, --enable_gpu_monitor starts a DCGM engine of our own."""
    embeds = options.embed_dcgm and config.dcgm == AUTO and not options.dcgm
    dcgm = EMBEDDED if embeds else config.dcgm
    return replace(sampling_options(config), dcgm=dcgm, dcgm_library=options.dcgm_library)


async def _serve(
    options: Options, config: Config, path: Path, on_ready: Callable[[], None] | None
) -> None:
    stop = asyncio.Event()
    handle_exit_signals(lambda _: stop.set())
    is_shared = os.geteuid() == 0 and not options.private
    policy = UserPolicy(options.owners_attach)
    polls = PollServerSupervisor(KinetoAddress.from_environment())
    source = LiveSource(_build_sampling(options, config), lambda: [p.pid for p in polls.pollers()])
    history = history_path()
    collector = Collector(config.interval, source, past=StoredPast(history))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(collector.close)
        await stack.enter_async_context(listen(collector, path, policy if is_shared else None))
        addresses = [f"{path} for all users" if is_shared else str(path)]
        if port := options.dyno_port:
            from gputop.service.dyno.server import listen_for_dyno

            dyno = listen_for_dyno(collector, polls, policy, port, options.dyno_remote)
            await stack.enter_async_context(dyno)
            addresses.append(f"on port {port} for dyno")
        if options.prometheus:  # only then is prometheus-client loaded
            from gputop.service.exporter.cache import MetricsCache
            from gputop.service.exporter.server import serve_metrics

            host, port = options.prometheus
            pages = MetricsCache(collector.sampler, config.interval, policy)
            port = await stack.enter_async_context(serve_metrics(pages, host, port, config.dcgm))
            addresses.append(f"on port {port} of {host or 'every address'} for Prometheus")
        kept = "" if options.keep_s == 0 else f"; history is kept in {history}"
        logger.info("listening at %s%s", ", and ".join(addresses), kept)
        if options.keep_s != 0:
            limits = Limits(options.keep_s, options.max_size)
            collector.record(history, limits, captures_slowdowns=bool(options.capture_on))
        if on_ready:  # what goes wrong at once is still said on the terminal
            await asyncio.gather(_warn_if_no_driver(collector), asyncio.sleep(_FIRST_ERRORS_S))
            on_ready()
        background = [polls.run(), *([] if on_ready else [_warn_if_no_driver(collector)])]
        if options.json_interval_s:
            background.append(_print_json_snapshots(collector, options.json_interval_s))
        for coroutine in background:
            stack.callback(asyncio.create_task(coroutine).cancel)
        await stop.wait()


def serve(options: Options) -> int:
    """Serve until a signal comes. The log's INFO records are what the operator is told."""
    path = options.socket or own_socket_path()
    if options.stop:
        print(f"Stopped the collector, process {stop_collector(path)}.")
        return 0
    log.enable(logging.INFO)
    raise_open_file_limit()
    config = resolve_config(options)
    on_ready = None
    if options.detach:
        path = path.absolute()
        flag = f" --socket {shlex.quote(str(path))}" if options.socket else ""
        on_ready = detach(f"gputop serve --stop{flag}")
    asyncio.run(_serve(options, config, path, on_ready))
    return 0
