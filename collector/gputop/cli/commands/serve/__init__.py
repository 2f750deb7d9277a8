"""`gputop serve`: runs the collector alone."""
