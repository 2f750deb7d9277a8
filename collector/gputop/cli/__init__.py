"""Starts the `gputop` command: prepares the process, parses the arguments and dispatches."""
