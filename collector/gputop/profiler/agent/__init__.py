"""Captures through the agent: requests a window over shared memory, and reads its records."""
