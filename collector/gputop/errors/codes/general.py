"""The failures that any command can meet."""

GENERAL_FAILURES = {
    "no_thread": (
        "gputop could not start a thread.",
        "It is short of memory, or at its limit on processes (ulimit -u, or TasksMax under "
        "systemd). Free some or raise the limit, and try again.",
    ),
    "wrong_usage": ("{cause}", "See: {command} --help"),
    "out_of_memory": (
        "gputop ran out of memory.",
        "Raise the limit (ulimit -v), or use a machine with more memory: a saved trace can be "
        "read anywhere. Or take fewer traces at once, or capture a shorter window with -d.",
    ),
    "system_error": ("A request to the operating system failed: {cause}.", "{fix}"),
    "internal_error": (
        "gputop met an error of its own: {cause}.",
        "Please report this, with the versions of gputop and of the driver.",
    ),
}
