"""Makes outside text safe to print and to encode, and shortens lists of names."""

MAX_TEXT_CHARS = 16384
_DELETE_DIGITS = str.maketrans("", "", "0123456789")


def _escape(character: str) -> str:
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a byte that was not UTF-8
        return f"\\x{code - 0xDC00:02x}"
    return character.encode("unicode_escape").decode("ascii")


def safe_text(text: str | bytes) -> str:
    """Spell out control characters and invalid bytes, as in `\\x1b`; keep the rest."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    if len(text) > MAX_TEXT_CHARS:
        text = text[:MAX_TEXT_CHARS] + "..."
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def strip_digits(command: str) -> str:
    """Remove the digits in which the commands of ranks differ, as in --local-rank=3."""
    return command.translate(_DELETE_DIGITS)


def join_names(names: list[str], limit: int = 8) -> str:
    """List the first few names, and count the rest."""
    listed, omitted = ", ".join(names[:limit]), len(names) - limit
    return f"{listed} and {omitted} more" if omitted > 0 else listed
