"""The way from a command to the full-screen app, which is loaded only here."""

import os
from argparse import Namespace
from pathlib import Path

from gputop.cli.config import config_path, configured, mistake, sampling_of
from gputop.cli.startup import load_plain_asyncio, loading
from gputop.model.config import Config
from gputop.model.snapshot import Selection


def can_draw() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


def checked_config(options: Namespace) -> Config:
    """With its keys checked too, which only the screen knows."""
    from gputop_tui.keymap import BadKeyError, Keymap

    config = configured(options)
    try:
        Keymap(config.keys)
    except BadKeyError as error:
        raise mistake(config_path(options)[0], *error.args) from None
    return config


def show_monitor(options: Namespace, selection: Selection) -> int:
    with loading():
        load_plain_asyncio()
        from gputop.cli.connect import wanted_by
        from gputop_tui.launch import launch
        from gputop_tui.settings import Settings

    config = checked_config(options)
    return launch(
        Settings(
            options.socket,
            config.interval,
            options.demo,
            selection,
            config.ascii,
            config.readonly,
            options.api,
            config=config,
            sampling=sampling_of(config),
            own_collector=bool(options.dcgm),
            replay=options.replay,
            speed=options.speed or 1.0,
            recipe=options.recipe,
            fleet=wanted_by(options) if options.host or options.job else None,
        )
    )


def show_files(paths: list[Path], config: Config) -> int:
    from gputop_tui.launch import launch
    from gputop_tui.settings import Settings

    return launch(Settings(ascii_only=config.ascii, files=tuple(paths), config=config))
