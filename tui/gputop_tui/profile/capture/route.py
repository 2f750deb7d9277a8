"""Which route a process's capture will take, as far as its row tells."""

from gputop.linux import pytorch
from gputop.model.capture import Recipe
from gputop.model.snapshot import Process


def supports_kineto(process: Process) -> bool:
    """Say whether it polls for requests, with a PyTorch that survives them."""
    return bool(process.kineto) and pytorch.is_safe_to_trace(process.pytorch_version)


def uses_kineto(process: Process, recipe: Recipe) -> bool:
    """Say whether the agent is left out. With no GPU, it has nothing to record."""
    only_kineto = bool(process.kineto) and process.gpu is None
    return recipe.uses_kineto(supports_kineto(process) or only_kineto)
