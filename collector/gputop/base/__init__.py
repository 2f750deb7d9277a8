"""Helpers that know nothing of GPUs: text, secrets, units, time, arrays, host lists and logging."""
