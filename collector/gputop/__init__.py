"""A GPU monitor that traces running jobs down to the kernel."""

__version__ = "0.1.0"
