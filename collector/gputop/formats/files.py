"""Where captures go, and writing them whole or not at all."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from gputop.formats.sudo import acting_for, sudo_user
from gputop.model.failure import GputopError


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GputopError("output_unwritable", path=path, cause=error.strerror or error) from None


def captures_folder() -> Path:
    user = sudo_user()
    if user and user.home and not os.environ.get("XDG_DATA_HOME"):
        return user.home / ".local/share/gputop/captures"
    return platformdirs.user_data_path("gputop") / "captures"


def new_capture_path(pid: int | str) -> Path:
    """An unused name in the user's captures folder."""
    folder, user = captures_folder(), sudo_user()
    with explained(folder), acting_for(user, folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    seconds, rest = divmod(time.time_ns(), 10**9)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
    return folder / f"{stamp}.{rest // 10**6:03}-{pid}.json.gz"


def _beside(path: Path) -> tuple[Path, Path]:
    """The file that a path leads to, and a temporary name next to it."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise OSError(
            errno.EINVAL, "it is a folder" if final.is_dir() else "it is not a plain file"
        )
    if final.exists() and not os.access(final, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return final, final.with_name(f".gputop-{os.urandom(4).hex()}.partial")


def check_writable(path: Path) -> None:
    """Raise now what saving would raise after the capture."""
    with explained(path), acting_for(sudo_user(), path):
        _, partial = _beside(path)
        partial.touch(exist_ok=False)
        partial.unlink()


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    user = sudo_user()
    with explained(path), acting_for(user, path):
        final, partial = _beside(path)
        try:
            with partial.open("xb") as file:
                if user:
                    with suppress(OSError):  # some file systems know no owners
                        os.fchown(file.fileno(), user.uid, user.gid)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
