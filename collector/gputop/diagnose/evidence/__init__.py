"""Gathers the evidence for `gputop why` on one host. It never stops a job or loads code in it."""
