"""The failures of the stored history."""

HISTORY_FAILURES = {
    "no_history": (
        "No history of this host has been kept yet.{others}",
        "To keep it from now on, run: gputop serve --detach\n"
        "If that is running already, its log says why it writes none.",
    ),
    "history_damaged": (
        "The history in {path} is damaged: {cause}.",
        "As gputop serve starts, it saves what can be read of its own history, and keeps the old "
        "file. So restart it.",
    ),
    "history_unreadable": (
        "The history in {path} cannot be read: {cause}.",
        "If it is locked, look for a gputop or sqlite3 that is stopped. Otherwise check the disk "
        "and the file's owner.",
    ),
    "no_such_history": ("{path} is not a file.", "Name a history, such as NODE.db."),
    "history_too_new": (
        "The history in {path} has version {version}, which a newer gputop wrote.",
        "Upgrade gputop, or keep another history with GPUTOP_STATE_DIR.",
    ),
    "not_recorded_then": (
        "Nothing was recorded at {time}. {nearest}",
        "gputop history shows the gaps.",
    ),
    "would_stay_attached": (
        "Process {pid} was left alone: CUPTI could stay attached and slow it, since {cause}.",
        "To capture it at that cost: gputop capture {pid}",
    ),
    "not_serving": (
        "No collector of yours is running at {path}: {cause}.",
        "One that systemd started is stopped with: systemctl stop gputop",
    ),
    "not_stopped": (
        "The collector was not stopped: {cause}.",
        "Stop it as its owner, or with kill -9. Its history survives that.",
    ),
}
