"""The history on disk: one SQLite file for each host. docs/formats.md describes it."""
