"""The ways to reach DCGM that a user can choose from."""

import os
import re
from urllib.parse import urlsplit

AUTO, OFF, WATCH, EMBEDDED = DCGM_MODES = "auto", "off", "watch", "embedded"
DCGM_OFF_NOTE = (
    "SM, tensor and DRAM figures need GPM (Hopper and later) or DCGM, which is turned off. "
    "`--dcgm auto` turns it on."
)

_MAX_SOCKET_PATH_BYTES = 107


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _is_valid_option(text: str) -> bool:
    if not text.isprintable():
        return False
    if text.startswith("/"):
        return len(os.fsencode(text)) <= _MAX_SOCKET_PATH_BYTES
    if is_url(text):
        try:
            url = urlsplit(text)
            return bool(url.hostname) and url.port != 0 and " " not in text
        except ValueError:
            return False
    if address := re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", text, re.ASCII):
        return 0 < int(address[1]) < 65536
    return text in DCGM_MODES


def validate_dcgm_option(text: str) -> str:
    if not _is_valid_option(text):
        # The text is not repeated, because it may hold a password.
        raise ValueError(
            f"expected {', '.join(DCGM_MODES)}, a host engine's HOST:PORT or absolute socket path, "
            "or the http(s):// URL of a dcgm-exporter"
        )
    return text
