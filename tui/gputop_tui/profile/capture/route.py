"""What a process's row tells of how it can be captured: by the agent or by Kineto."""

from gputop.linux import pytorch
from gputop.model.capture import Recipe
from gputop.model.snapshot import Process


def supports_kineto(process: Process) -> bool:
    """Return whether it polls for requests, with a PyTorch that survives them."""
    return bool(process.kineto) and pytorch.is_safe_to_trace(process.pytorch_version)


def uses_kineto(process: Process, recipe: Recipe) -> bool:
    """Return whether its capture goes through PyTorch. With no GPU, the agent is of no use."""
    only_kineto = bool(process.kineto) and process.gpu is None
    return recipe.uses_kineto(supports_kineto(process) or only_kineto)
