"""What can be told about a GPU kernel from its name, its durations and its counters."""
