"""Turns any exception into a failure with its true cause and its fix."""

import errno
import logging
import mmap
import resource

from gputop.errors.failure import Failure, GputopError, make_failure

logger = logging.getLogger(__name__)

# How the loader and the interpreter say that no address space is left for a library or a stack.
_OUT_OF_MEMORY_MESSAGES = (
    "failed to map segment",
    "cannot map zero-fill pages",
    "Cannot allocate memory",
    "std::bad_alloc",
)
_MIN_SPARE_BYTES = 80 << 20  # about what numpy takes to load
_FIX_BY_ERRNO = {
    errno.EMFILE: "Raise the limit on open files, as with: ulimit -n 1024",
    errno.ENFILE: "The host has too many files open. Close some, or raise fs.file-max.",
    errno.ENOSPC: "Make room on that disk. If it holds /tmp, TMPDIR can name another folder.",
    errno.EDQUOT: "Make room within your quota. If it covers /tmp, TMPDIR can name another folder.",
    errno.EAGAIN: "Raise the limit on processes (ulimit -u, or the container's), or end some.",
}
_DEFAULT_FIX = "Mend that and try again. If it makes no sense, please report it."
_THREAD_FIX = "Raise the limit on memory (ulimit -v) or on processes (ulimit -u)."


def check_spare_memory() -> None:
    """Raise MemoryError while there is still room to report it.

    At the very limit OpenBLAS ends the process, and other libraries crash or hang.
    """
    try:
        mmap.mmap(-1, _MIN_SPARE_BYTES, mmap.MAP_PRIVATE).close()  # its pages are never touched
    except OSError:
        raise MemoryError from None


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, ImportError):
        return any(words in str(error) for words in _OUT_OF_MEMORY_MESSAGES)
    if isinstance(error, OSError):  # ctypes gives the loader's words, and no number
        return error.errno == errno.ENOMEM or str(error).endswith("from shared object")
    if isinstance(error, SystemError):  # C code that failed to allocate, and did not say so
        return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    return isinstance(error, MemoryError)


def failure_from_exception(error: BaseException) -> Failure:
    """Return the failure to show for an exception: `internal_error` if nothing explains it."""
    if isinstance(error, GputopError):
        return error.failure
    if is_out_of_memory(error):
        error.__traceback__ = error.__context__ = None  # their frames hold what filled the memory
        return make_failure("out_of_memory")
    logger.debug("Unexpected %s", type(error).__name__, exc_info=error)
    if isinstance(error, OSError):
        cause = error.strerror or str(error) or type(error).__name__
        cause += f" ({error.filename})" if error.filename else ""
        fix = _FIX_BY_ERRNO.get(error.errno or 0, _DEFAULT_FIX)
        return make_failure("system_error", cause=cause, fix=fix)
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return make_failure("system_error", cause="no thread could be started", fix=_THREAD_FIX)
    return make_failure("internal_error", cause=repr(error))
