"""Recording and timing the current process's own kernels. docs/python.md describes it."""
