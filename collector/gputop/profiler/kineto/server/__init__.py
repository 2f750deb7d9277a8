"""The server side: answers the polls of PyTorch processes, and hands them queued requests."""
