"""Helpers that know nothing of GPUs: text, units, time, host lists and logging."""
