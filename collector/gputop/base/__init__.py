"""Helpers that know nothing of GPUs: text, secrets, units, time, host lists and logging."""
