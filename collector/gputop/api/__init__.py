"""The Python API, whose names `gputop` exports. docs/python.md describes it."""
