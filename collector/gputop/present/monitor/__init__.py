"""Snapshots as tables and CSV."""
