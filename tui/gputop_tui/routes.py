"""Which route a process's capture will take, as far as its row tells."""

from gputop.linux import pytorch
from gputop.model.capture import Recipe
from gputop.model.snapshot import Process


def traces_itself(process: Process) -> bool:
    """Say whether it polls for requests, with a PyTorch that survives them."""
    return bool(process.kineto) and pytorch.traces_safely(process.pytorch_version)


def goes_through_kineto(process: Process, recipe: Recipe) -> bool:
    """Say whether the agent is left out. With no GPU, it has nothing to record."""
    only_kineto = bool(process.kineto) and process.gpu is None
    return recipe.goes_through_kineto(traces_itself(process) or only_kineto)
