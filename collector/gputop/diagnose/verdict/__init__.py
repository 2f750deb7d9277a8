"""Reaches the verdict of `gputop why` from the evidence of any number of hosts."""
