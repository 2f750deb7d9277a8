"""Captures through Kineto: PyTorch polls gputop as it would dynolog, and writes the trace itself.

A `client` sends its request to the `server`, which puts it in the reply to the job's next poll.
"""
