"""A screen as text with its colours, which render.py turns into a picture."""

import time
from pathlib import Path

from tests.gpu.rig import Tmux


def keep(tmux: Tmux, folder: Path, name: str) -> None:
    time.sleep(0.5)
    (folder / f"{name}.ansi").write_text(tmux.screen(colours=True), encoding="utf-8")
