"""The folder of the captures that a collector takes by itself, bounded in age and in size."""

import logging
import time
from pathlib import Path

from gputop.base.suppress import log_errors

logger = logging.getLogger(__name__)

MAX_FOLDER_BYTES = 200 << 20
_PATTERN = "*.json.gz"


class CaptureFolder:
    """It lies beside a history's file. Every method blocks."""

    def __init__(self, history: Path) -> None:
        self.path = history.with_suffix(".captures")

    def make_path(self, pid: int, label: str) -> Path:
        """Return the name for a new capture. Raises OSError."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path / f"{time.strftime('%Y%m%d-%H%M%S')}-{pid}-{label}.json.gz"

    def prune(self, keep_s: float, in_use: set[Path]) -> None:
        """Delete what is too old, and the oldest if there is no room. Those in use go last."""
        with log_errors(logger, "delete old captures", OSError):
            files = {path: path.stat() for path in self.path.glob(_PATTERN)}
            total = 0
            for path in sorted(files, key=lambda path: (path not in in_use, -files[path].st_mtime)):
                total += files[path].st_size
                is_old = path not in in_use and time.time() - files[path].st_mtime > keep_s
                if is_old or total > MAX_FOLDER_BYTES:
                    path.unlink()
