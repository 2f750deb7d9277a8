"""The monitor of one host: its GPUs and processes, with their history."""
