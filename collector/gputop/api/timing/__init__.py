"""Records and times the kernels of the current process."""
