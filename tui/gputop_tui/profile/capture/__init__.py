"""Captures and live kernels of a running job, and the list of saved captures."""
