"""Loads the agent into a process, by ptrace or as the process starts."""
