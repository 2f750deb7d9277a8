"""What the flags of several commands have in common."""

import argparse

from gputop.model.dcgm import validate_dcgm_option

DCGM_HELP = (
    "where GPUs before Hopper get SM figures: auto, watch, embedded, off, a host engine's "
    "HOST:PORT or socket, or a dcgm-exporter URL"
)
CONFIG_HELP = "default: ~/.config/gputop/config.toml"


def parse_dcgm_source(text: str) -> str:
    try:
        return validate_dcgm_option(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
