"""Jobs that are already tuned, in which nothing should be found."""

import os
import random
import time
from typing import Any

from benchmarks.findings.case import Steps, case


@case(None)
def tuned_llama(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, llama, tokens, train_language_model

    optimizer, batch = adamw(model := llama().bfloat16()), tokens(8, 1024)
    while True:
        train_language_model(model, optimizer, batch)
        yield


@case(None)
def compiled_gpt2(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, gpt2, tokens, train_language_model

    model = gpt2(vocab_size=50304, n_layer=2, n_embd=2048, n_head=16).bfloat16()
    optimizer, batch, compiled = adamw(model), tokens(16, 1024), torch.compile(model)
    while True:
        train_language_model(compiled, optimizer, batch)
        yield


@case(None)
def tuned_resnet(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, images, labels, train_classifier, vision

    optimizer, batch = adamw(model := vision("resnet50")), images(160)
    while True:
        train_classifier(model, optimizer, batch, labels(batch))
        yield


@case(None)
def tuned_vit_inference(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import images, vision

    model, batch = vision("vit_b_16").bfloat16().eval(), images(256).bfloat16()
    while True:
        with torch.no_grad():
            model(batch)
        yield


@case(None)
def decoder_with_graphs(cured: bool) -> Steps:
    """Answers requests that come at random, each with some replays of one decoding step."""
    import torch
    from torch.nn import functional

    from benchmarks.findings.parts import vectors

    shapes = (4096, 4096), (24576, 4096), (4096, 12288), (8, 32, 1024, 128), (8, 4096)
    project, up, down, cache, token = (vectors(*shape).bfloat16() / 64 for shape in shapes)

    def decode(x: Any) -> Any:
        for _ in range(16):
            query = functional.linear(functional.rms_norm(x, (4096,)), project).view(8, 32, 1, 128)
            x = x + functional.scaled_dot_product_attention(query, cache, cache).flatten(1)
            gate, value = functional.linear(functional.rms_norm(x, (4096,)), up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * value, down)
        return x.argmax(-1)

    decode(token)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = decode(token)
    while True:
        for _ in range(random.randint(10, 40)):
            graph.replay()
            output.tolist()
        time.sleep(random.uniform(0.01, 0.06))
        yield


@case(None)
def jax_mlp(cured: bool) -> Steps:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    keys = jax.random.split(jax.random.key(0), 9)
    inputs = jax.random.normal(keys[0], (16384, 4096), "bfloat16")
    weights = [jax.random.normal(key, (4096, 4096), "bfloat16") / 64 for key in keys[1:]]

    def loss(weights: Any, x: Any) -> Any:
        for weight in weights:
            x = jax.nn.gelu(x @ weight)
        return (x**2).mean()

    def descend(weights: Any, x: Any) -> Any:
        return jax.tree.map(lambda w, g: w - g / 100, weights, jax.grad(loss)(weights, x))

    update = jax.jit(descend)
    while True:
        weights = jax.block_until_ready(update(weights, inputs))
        yield
