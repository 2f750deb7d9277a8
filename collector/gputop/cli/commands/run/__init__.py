"""`gputop run`: starts a job so that it can be traced."""
