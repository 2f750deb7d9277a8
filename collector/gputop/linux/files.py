"""Reads small text files, and writes files atomically without losing any other file."""

import codecs
import errno
import itertools
import logging
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.sudo import as_sudo_user, sudo_user

logger = logging.getLogger(__name__)


class FileTooLargeError(ValueError):
    """A file is over the limit that `read_text` was given."""


def read_text(path: Path, limit: int, errors: str = "replace") -> str:
    """Read a file of at most `limit` bytes: UTF-8, or UTF-16 if a byte-order mark says so.

    Raises OSError and FileTooLargeError, and with `errors="strict"` UnicodeDecodeError.
    """
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
        raise FileTooLargeError(f"it is over {size}")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


@dataclass(frozen=True)
class SavedFile:
    """Where a file went, and what became of the one that was there."""

    path: Path
    status: os.stat_result
    earlier: Path | None = None  # where the earlier capture is now
    replaced: bool = False  # an empty file was there, or one that `force` gave up
    error: Failure | None = None  # why `path` is not the one that was asked for


class UnwritableError(GputopError):
    """The system would not let a file be written."""

    def __init__(self, path: Path, error: OSError) -> None:
        self.cause = error.strerror or str(error)
        super().__init__("output_unwritable", path=path, cause=self.cause)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Run the block as the sudo user, if any, and raise its OSError as an UnwritableError."""
    try:
        with as_sudo_user(path):
            yield
    except OSError as error:
        raise UnwritableError(path, error) from None


def create_numbered(path: Path, create: Callable[[Path], object]) -> Path:
    """Create the first of `path.1`, `path.2` and so on that does not exist."""
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            create(numbered := path.with_name(f"{path.name}.{next(numbers)}"))
            return numbered


def move_aside(file: Path, name: Path | None = None) -> Path:
    """Rename a file to the first free numbered form of `name`, or of its own, and return that."""
    numbered = create_numbered(name or file, lambda path: path.touch(0o600, exist_ok=False))
    try:
        return file.replace(numbered)
    except OSError:
        numbered.unlink()
        raise


def _is_stdout_or_stderr(status: os.stat_result) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):  # it is closed
            if os.path.samestat(status, os.fstat(descriptor)):
                return True
    return False


def _stat_replaceable(path: Path) -> os.stat_result | None:
    """Return the status of the file at a path, if any. Raise OSError if it can't be replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is a pipe, a socket or a device, and not a plain file")
    if not status.st_nlink and path.is_symlink():  # /dev/fd/3, say
        raise OSError(errno.ENOENT, "it leads to a deleted file")
    if _is_stdout_or_stderr(status):
        raise OSError(errno.EBUSY, "standard output or standard error goes there too")
    with suppress(FileNotFoundError):  # access is refused too if it has just been moved aside
        if not os.access(path, os.W_OK) and _is_unchanged(path, status):
            raise OSError(errno.EACCES, "it is read-only")
    return status


def _temp_path_beside(final: Path) -> Path:
    return final.with_name(f".gputop-{os.urandom(4).hex()}.partial")


def check_replaceable(path: Path) -> os.stat_result | None:
    """Raise the OSError that `atomic_write` would. Return the status of the file there, if any."""
    old = _stat_replaceable(path)
    partial = _temp_path_beside(Path(os.path.realpath(path)))
    partial.touch(exist_ok=False)
    partial.unlink()
    return old


def _set_owner_and_mode(descriptor: int, old: os.stat_result | None = None) -> None:
    """Give a new file to the sudo user, and the owner and mode of the file that it replaces.

    Each step may fail alone: only root gives files away, and some file systems know neither.
    """
    if user := sudo_user():
        with log_errors(logger, "give a file to the sudo user", OSError):
            os.fchown(descriptor, user.uid, user.gid)
    if old:
        with log_errors(logger, "keep a file's group", OSError):
            os.fchown(descriptor, -1, old.st_gid)
        with log_errors(logger, "keep a file's owner", OSError):
            os.fchown(descriptor, user.uid if user else old.st_uid, -1)
        with log_errors(logger, "keep a file's mode", OSError):
            os.fchmod(descriptor, old.st_mode & 0o777)


def _link_if_free(file: Path, name: Path) -> bool:
    """Give a file this name, unless it is taken. A rename would replace what has it."""
    try:
        os.link(file, name)
    except FileExistsError:
        return False
    except FileNotFoundError:
        raise
    except OSError:  # the file system has no hard links, like FAT or a bucket
        if os.path.lexists(name):
            return False
        file.rename(name)
    return True


def atomic_write(
    path: Path,
    write: Callable[[BinaryIO], object],
    is_same_kind: Callable[[Path], object],
    force: bool = False,
) -> SavedFile:
    """Write a file whole or not at all, through any symbolic link. Raises GputopError.

    An earlier file of the same kind is moved aside. Any other file stays, and the new one gets
    a numbered name beside it, unless it is empty or `force` is set.
    """
    with writing_to(path), ExitStack() as stack:
        old = _stat_replaceable(path)
        mode = old.st_mode & 0o666 if old else 0o666
        final = Path(os.path.realpath(path))
        partial = _temp_path_beside(final)
        stack.callback(partial.unlink, missing_ok=True)
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        stack.callback(os.close, descriptor)
        _set_owner_and_mode(descriptor)
        with open(os.dup(descriptor), "wb") as file:
            write(file)
            file.flush()
            os.fsync(descriptor)
        status = os.fstat(descriptor)
        earlier = None
        unwanted = []
        # The ranks of a job may all be saving under this name, so whatever has it is moved aside
        # first, and deleted only if it is still the file that was looked at.
        while not _link_if_free(partial, final):
            if final.is_symlink():
                raise OSError(errno.EEXIST, "a link took its place")
            with suppress(FileNotFoundError):  # another has moved it aside
                if (old := _stat_replaceable(final)) is None:
                    continue
                same_kind = old.st_size and is_same_kind(final)
                if old.st_size and not (same_kind or force):
                    other = move_aside(partial, final)
                    cause = "a file that is not gputop's has that name"
                    error = make_failure("output_diverted", path=path, cause=cause, other=other)
                    return SavedFile(other, status, earlier, error=error)
                _set_owner_and_mode(descriptor, old)
                aside = move_aside(final)
                if not same_kind and _is_unchanged(aside, old):
                    unwanted.append(aside)
                else:
                    earlier = aside
        for aside in unwanted:
            aside.unlink()
        return SavedFile(path, status, earlier, replaced=bool(unwanted))


def _is_unchanged(path: Path, status: os.stat_result) -> bool:
    now = path.stat()
    return os.path.samestat(now, status) and now.st_mtime_ns == status.st_mtime_ns


def undo_save(saved: SavedFile) -> bool:
    """Remove a saved file and put the earlier one back. False if it has been changed or moved."""
    with log_errors(logger, "undo a save", OSError), as_sudo_user(saved.path):
        if _is_unchanged(final := Path(os.path.realpath(saved.path)), saved.status):
            if saved.earlier:
                saved.earlier.replace(final)
            elif saved.replaced:
                os.truncate(final, 0)
            else:
                final.unlink()
            return True
    return False
