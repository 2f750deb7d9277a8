"""Lays out blocks and columns as lines of plain text."""
