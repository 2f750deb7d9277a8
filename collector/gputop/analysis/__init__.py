"""Pure functions from a trace to its report."""
