"""Flags that several commands share, and parsers for their values."""
