"""`gputop`: the monitor, on screen or as text, JSON or CSV."""
