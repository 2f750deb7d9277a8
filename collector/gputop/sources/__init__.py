"""Readers of this machine's GPUs, processes and load, which together make a Snapshot."""
