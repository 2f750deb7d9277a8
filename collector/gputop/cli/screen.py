"""The way from a command to the full-screen app, which is loaded only here."""

import os
from argparse import Namespace
from pathlib import Path

from gputop.cli.config import config_error, config_path, resolve_config, sampling_from_config
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.model.config import Config
from gputop.model.snapshot import SnapshotFilter


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


def resolve_tui_config(options: Namespace) -> Config:
    """With its keys checked too, which only the screen knows."""
    from gputop_tui.keymap import Keymap, KeymapError

    config = resolve_config(options)
    try:
        Keymap(config.keys)
    except KeymapError as error:
        raise config_error(config_path(options)[0], *error.args) from None
    return config


def show_monitor(options: Namespace, selection: SnapshotFilter) -> int:
    with fast_imports():
        import_asyncio_without_ssl()
        from gputop.cli.connect import host_selection
        from gputop_tui.launch import run_tui
        from gputop_tui.settings import Settings

    config = resolve_tui_config(options)
    return run_tui(
        Settings(
            options.socket,
            config.interval,
            options.demo,
            selection,
            config.ascii,
            config.readonly,
            options.api,
            config=config,
            sampling=sampling_from_config(config),
            own_collector=bool(options.dcgm),
            replay=options.replay,
            speed=options.speed or 1.0,
            recipe=options.recipe,
            fleet=host_selection(options) if options.host or options.job else None,
        )
    )


def show_traces(paths: list[Path], config: Config) -> int:
    from gputop_tui.launch import run_tui
    from gputop_tui.settings import Settings

    return run_tui(Settings(ascii_only=config.ascii, files=tuple(paths), config=config))
