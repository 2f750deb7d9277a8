"""Reads the CPU side of a traced process: its CPU usage, its stacks and its sibling ranks."""
