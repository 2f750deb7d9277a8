"""Warnings of what a capture costs the job, and of what it risks."""

KINETO_EXIT_RISK = "A job that exits while PyTorch is tracing it can crash on its way out."
KINETO_STOP_RISK = "Before PyTorch 2.14, the end of a trace can crash a running job."
KINETO_PROFILER_RISK = (
    "Before PyTorch 2.12, a job that was traced can crash in its own torch.profiler."
)

# Rounded from docs/performance.md.
CAPTURE_COST_NOTE = "Training slows by about 2%, decoding by 15%, tiny kernels by 35% or more."
ATTACHED_COST_NOTE = "That slows training by about 1%, decoding by 5%, tiny kernels by 15 to 40%."
LASTING_COST_NOTE = f"CUPTI stays loaded until the job ends. {ATTACHED_COST_NOTE}"
MAY_STAY_ATTACHED_NOTE = (
    "The job returns to full speed, unless NVIDIA's tracer (CUPTI) cannot be removed safely, as "
    f"with CUDA graphs. {ATTACHED_COST_NOTE}"
)
KINETO_COST_NOTE = (
    "On a GPU, PyTorch keeps CUPTI attached until the job ends. That can slow a launch-bound loop "
    "by 80%."
)
DETACHED_NOTE = "The tracer was removed again, so the job is back at full speed."
