"""Keys that the config has moved."""

import re
from collections.abc import Mapping

from textual.dom import DOMNode
from textual.keys import REPLACED_KEYS, key_to_character

from gputop_tui import keys

# The config's name for an action, and its usual key.
DEFAULT_KEYS = {
    "capture": "c",
    "counters": "C",
    "live": "l",
    "mark": "m",
    "mark_all": "a",
    "sort": "s",
    "reverse": "S",
    "tree": "t",
    "environment": "e",
    "reveal": "v",
    "signal": "K",
    "events": "E",
    "host": "H",
    "open": "o",
    "filter": "slash",
    "pause": "space",
    "enlarge": "z",
    "up": "k",
    "down": "j",
    "help": "question_mark",
    "quit": "q",
}
# Ctrl-C always quits, and a terminal sends the others that are left out as Tab, Enter and so on.
_NAMED_KEY_RE = re.compile(r"f([1-9]|1[0-2])|ctrl\+[abd-gkln-z]|space|insert|delete|backspace")


class KeymapError(Exception):
    """Its arguments: the cause, and optionally a wrong word and the right ones."""


def _config_key_name(name: str) -> str:
    """As the config writes it."""
    character = key_to_character(REPLACED_KEYS.get(name, name))
    return character if character and character.strip() and character.isprintable() else name


class Keymap:
    def __init__(self, chosen: Mapping[str, str]) -> None:
        for action in chosen:
            if action not in DEFAULT_KEYS:
                raise KeymapError(f"there is no key keys.{action}", action, DEFAULT_KEYS)
        self._moved = {
            _config_key_name(DEFAULT_KEYS[action]): key for action, key in chosen.items()
        }
        if "C" in chosen.values():  # a config from before that key had a meaning
            self._moved.setdefault("C", "(none)")
        self._usual: dict[str, str] = {}
        taken = {
            _config_key_name(name): key.meaning
            for section in keys.HELP_SECTIONS.values()
            for key in section
            for names in key.actions
            for name in names.split(",")
            if _config_key_name(name) not in self._moved
        }
        for action, key in chosen.items():
            if not (
                _NAMED_KEY_RE.fullmatch(key)
                or (len(key) == 1 and key.strip() and key.isprintable())
            ):
                raise KeymapError(f"keys.{action} is {key!r}, not a key such as x, f5 or ctrl+k")
            if key in taken:
                raise KeymapError(f"keys.{action} is {key!r}, which is already: {taken[key]}")
            taken[key], self._usual[key] = f"keys.{action}", DEFAULT_KEYS[action]

    def default_key(self, pressed: str) -> str:
        """The key that usually does what this one does now; "" if it does nothing."""
        typed = _config_key_name(pressed)
        return self._usual.get(typed, "" if typed in self._moved else pressed)

    def label(self, default_key: str) -> str:
        """Keys as the help and the hints write them, a space apart."""
        return " ".join(
            self._moved.get(k.replace("Space", "space"), k) for k in default_key.split(" ")
        )


_DEFAULT_KEYMAP = Keymap({})


def get_keymap(node: DOMNode) -> Keymap:
    return getattr(node.app, "chosen_keys", _DEFAULT_KEYMAP)
