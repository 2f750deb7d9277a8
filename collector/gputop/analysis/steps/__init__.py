"""A job's repeating step: finding it and summarising it."""
