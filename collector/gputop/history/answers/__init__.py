"""Answers questions about the past from a stored history."""
