"""Records a running process, through gputop's agent or through PyTorch's Kineto."""
