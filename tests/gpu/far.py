"""A real ssh connection to this machine, as slow as one across an ocean.

It opens no port: ssh's ProxyCommand is this module, which runs `sshd -i` behind a delay.
"""

import os
import queue
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ROUND_TRIP_S = 0.15


def sshd() -> str | None:
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def far_login(*command: str, folder: Path) -> Iterator[list[str]]:
    """The ssh command line that runs `command` on a terminal, in `folder`."""
    with suppress(PermissionError):  # root's sshd needs it, and only its service makes it
        os.makedirs("/run/sshd", 0o755, exist_ok=True)
    with tempfile.TemporaryDirectory() as keys:
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", f"{keys}/key"], check=True)
        Path(keys, "known").write_text(f"far {Path(keys, 'key.pub').read_text()}")
        settings = f"HostKey {keys}/key", f"AuthorizedKeysFile {keys}/key.pub", "StrictModes no"
        Path(keys, "config").write_text("\n".join([*settings, "LogLevel ERROR", ""]))
        server = [sys.executable, __file__, str(sshd()), "-i", "-e", "-f", f"{keys}/config"]
        options = f"ProxyCommand={shlex.join(server)}", f"UserKnownHostsFile={keys}/known"
        remote = shlex.join(["env", "-C", str(folder), "LANG=C.UTF-8", *command])
        yield [
            "ssh",
            "-qt",
            "-F",
            "none",
            "-i",
            f"{keys}/key",
            *(f"-o{o}" for o in options),
            "far",
            remote,
        ]


def _carry(source: int, sink: int) -> None:
    underway: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def take() -> None:
        while True:
            data = os.read(source, 1 << 16)
            underway.put((time.monotonic() + ROUND_TRIP_S / 2, data))
            if not data:
                return

    threading.Thread(target=take, daemon=True).start()
    with suppress(BrokenPipeError), open(sink, "wb") as out:
        while (item := underway.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            out.write(item[1])
            out.flush()


if __name__ == "__main__":
    (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
    with subprocess.Popen(sys.argv[1:], stdin=its_input, stdout=its_output):
        os.close(its_output)
        threading.Thread(target=_carry, args=(0, to_it), daemon=True).start()
        _carry(from_it, 1)
