"""What the flags of several commands have in common."""

import argparse

from gputop.model.dcgm import check_choice

DCGM_HELP = (
    "where GPUs before Hopper get SM figures: auto, watch, embedded, off, a host engine's "
    "HOST:PORT or socket, or a dcgm-exporter URL"
)
CONFIG_HELP = "default: ~/.config/gputop/config.toml"


def dcgm_source(text: str) -> str:
    try:
        return check_choice(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
