"""Indexes and interval arithmetic that the analyses share."""
