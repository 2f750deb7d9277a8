"""The view of several hosts."""
