"""Recording and timing the current process's own kernels. docs/timing.md describes it."""
