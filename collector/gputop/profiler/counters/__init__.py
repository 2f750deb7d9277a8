"""Hardware counters, read by the agent around single launches."""
