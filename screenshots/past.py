"""Records a made-up night's history, which needs no GPU: python -m screenshots.past"""

import os
import shlex
import tempfile
from pathlib import Path

from gputop.history.store.location import STATE_DIR_ENV, history_path
from screenshots.keeping import keep
from tests.fakes.machine import GPUTOP
from tests.gpu.rig import Tmux
from tests.support import night


def main() -> None:
    screens = Path(__file__).parent / "screens"
    with tempfile.TemporaryDirectory() as folder:
        os.environ[STATE_DIR_ENV] = folder
        start = night.store_night(history_path(), interval_s=5)
        variables = f"{STATE_DIR_ENV}={folder}", f"GPUTOP_RUNTIME_DIR={folder}"
        command = f"{shlex.join(GPUTOP)} history; sleep 60"
        with Tmux(*variables, "sh", "-c", command, columns=100, rows=31) as tmux:
            tmux.wait_for("To see the monitor")
            keep(tmux, screens, "history")
        with Tmux(*variables, *GPUTOP, "--at", f"{start + night.SLOW_AT + 600}") as tmux:
            tmux.wait_for("slowed down")
            keep(tmux, screens, "past")


if __name__ == "__main__":
    main()
