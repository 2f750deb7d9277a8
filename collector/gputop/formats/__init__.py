"""Trace file formats: reading any profiler's into a Trace, and writing gputop's own."""
