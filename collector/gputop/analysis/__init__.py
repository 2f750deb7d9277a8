"""Computes a trace's report, the diff of two traces, and the kernel rates of a running job."""
