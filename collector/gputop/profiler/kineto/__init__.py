"""The Kineto route: PyTorch polls gputop as it would dynolog, and writes the trace itself."""
