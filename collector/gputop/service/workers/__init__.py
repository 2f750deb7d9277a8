"""Runs the collector's work on a process with one user's rights."""
