"""The `gputop` command line."""
