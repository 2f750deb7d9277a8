"""Replaces the signs and lines that reports use with ASCII."""

_SIGNS = str.maketrans("µ×·─│└▁▂▃▄▅▆", "ux.-|+_,-=+#")


def to_ascii(text: str) -> str:
    return text.translate(_SIGNS).replace("±", "+-").replace("→", "->")
