"""Recording a running process, through the agent or through PyTorch's Kineto."""
