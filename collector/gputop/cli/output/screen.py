"""Opens the full-screen app. No other module of gputop imports it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.base import log
from gputop.cli.options.common import ConfigOptions
from gputop.cli.options.config import config_error, config_path, resolve_config, sampling_options
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.model.config import Config

if TYPE_CHECKING:
    from gputop.cli.commands import monitor


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


def resolve_tui_config(options: ConfigOptions) -> Config:
    """Resolve the config and check its key bindings too, which only the app knows."""
    from gputop_tui.keyboard.keymap import Keymap, KeymapError

    config = resolve_config(options)
    try:
        Keymap(config.keys)
    except KeymapError as error:
        raise config_error(config_path(options), *error.args) from None
    return config


def show_monitor(options: "monitor.Options") -> int:
    with fast_imports():
        import_asyncio_without_ssl()
        from gputop_tui.run import run_tui
        from gputop_tui.settings import Settings

    config = resolve_tui_config(options)
    settings = Settings(
        socket=options.socket,
        interval_s=config.interval,
        demo=options.demo,
        selection=options.selection,
        ascii_only=config.ascii,
        readonly=config.readonly,
        api=options.api,
        config=config,
        sampling=sampling_options(config),
        own_collector=bool(options.dcgm),
        replay=options.replay,
        at=options.at,
        speed=options.speed or 1.0,
        recipe=options.recipe,
        fleet=options.fleet.select_hosts() if options.fleet else None,
    )
    with log.keep_off_terminal():
        return run_tui(settings)


def show_traces(paths: list[Path], config: Config) -> int:
    from gputop_tui.run import run_tui
    from gputop_tui.settings import Settings

    with log.keep_off_terminal():
        return run_tui(Settings(ascii_only=config.ascii, files=tuple(paths), config=config))
