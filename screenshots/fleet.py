"""Records the fleet view of made-up hosts, which needs no GPU: python -m screenshots.fleet"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.fakes.fleet import relay
from tests.fakes.machine import GPUTOP
from tests.gpu.rig import Tmux

_SSH = """for word; do NAME=$last last=$word; done; export NAME
[ $NAME != node09 ] && exec {relay}
echo "ssh: connect to host node09 port 22: No route to host" >&2; exit 255"""


def main() -> None:
    command = [sys.executable, "-m", "tests.fakes.fleet", "0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdout=subprocess.PIPE) as hosts,
    ):
        try:
            assert hosts.stdout
            path = relay(Path(folder, "relay"), int(hosts.stdout.readline()), "$NAME")
            (ssh := Path(folder, "ssh")).write_text(_SSH.format(relay=path))
            with Tmux(f"GPUTOP_SSH=sh {ssh}", *GPUTOP, "--host", "node[01-16]", rows=31) as tmux:
                tmux.wait_for("120 GPUs")
                time.sleep(5)
                (Path(__file__).parent / "screens/fleet.ansi").write_text(tmux.screen(True))
        finally:
            hosts.kill()


if __name__ == "__main__":
    main()
