"""The ways to reach DCGM that a user can choose from."""

import os
import re
from urllib.parse import urlsplit

AUTO, OFF, WATCH, EMBEDDED = WORDS = "auto", "off", "watch", "embedded"
OFF_NOTE = (
    "SM, tensor and DRAM figures need GPM (Hopper and later) or DCGM, which is turned off. "
    "`--dcgm auto` turns it on."
)

_LONGEST_SOCKET_PATH = 107


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _is_allowed(text: str) -> bool:
    if not text.isprintable():
        return False
    if text.startswith("/"):
        return len(os.fsencode(text)) <= _LONGEST_SOCKET_PATH
    if is_url(text):
        try:
            url = urlsplit(text)
            return bool(url.hostname) and url.port != 0 and " " not in text
        except ValueError:
            return False
    if address := re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", text, re.ASCII):
        return 0 < int(address[1]) < 65536
    return text in WORDS


def check_choice(text: str) -> str:
    if not _is_allowed(text):
        # The text is not repeated, because it may hold a password.
        raise ValueError(
            f"expected {', '.join(WORDS)}, a host engine's HOST:PORT or absolute socket path, "
            "or the http(s):// URL of a dcgm-exporter"
        )
    return text
