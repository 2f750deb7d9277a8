"""The value of `--dcgm`: a mode, a host engine's address, or a dcgm-exporter's URL."""

import os
import re
from urllib.parse import urlsplit

AUTO, OFF, WATCH, EMBEDDED = _MODES = "auto", "off", "watch", "embedded"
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
    return text in _MODES


def validate_dcgm_option(text: str) -> str:
    """Return the text, or raise ValueError with the forms that it may take."""
    if not _is_valid_option(text):
        # The text is not repeated, because it may hold a password.
        raise ValueError(
            f"expected {', '.join(_MODES)}, a host engine's HOST:PORT or absolute socket path, "
            "or the http(s):// URL of a dcgm-exporter"
        )
    return text
