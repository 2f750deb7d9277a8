"""`gputop capture`: traces running jobs."""
