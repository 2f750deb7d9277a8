"""Every way in which gputop can fail, each with its code, its message and its fix."""
