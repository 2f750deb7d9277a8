"""Real models with random weights, run as the argument says. They download nothing.

llama trains with Transformers, and slow-llama in fp32, with a long step. generate decodes.
resnet trains torchvision's. compiled trains under torch.compile, threads launches from a second
thread, and save writes a checkpoint in every step.
"""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import loop
import torch
from torch import nn

MODE = sys.argv[1]
results = []

if MODE == "resnet":
    import torchvision

    model = torchvision.models.resnet50().cuda()
    batch = torch.randn(96, 3, 224, 224, device="cuda")
elif MODE in ("compiled", "threads", "save"):
    layers = nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048), nn.LayerNorm(2048)
    model = nn.Sequential(*layers).cuda()
    batch = torch.randn(16384, 2048, device="cuda")
else:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=8, vocab_size=8192, **sizes)).cuda()
    batch = torch.randint(8192, (16, 1024), device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
network = torch.compile(model) if MODE == "compiled" else model
pool = ThreadPoolExecutor(1)


def compute_loss():
    if "llama" in MODE:
        return model(batch, labels=batch).loss
    output = network(batch)
    return output.float().square().mean()


def train():
    with torch.autocast("cuda", torch.bfloat16, enabled=MODE != "slow-llama"):
        loss = compute_loss()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    results[1:] = [loss.item()]


def aside():
    with torch.no_grad():
        return batch.cumsum(0)


def step():
    if MODE == "generate":
        tokens = model.generate(batch[:1, :16], max_new_tokens=8, do_sample=False, pad_token_id=0)
        results[1:] = [tokens.tolist()]
        return
    train()
    if MODE == "threads":
        pool.submit(aside).result()
    if MODE == "save":
        torch.save(model.state_dict(), io.BytesIO())


def check(steps):
    assert results[-1] == results[0] if MODE == "generate" else results[-1] < results[0]


loop.run(step, check)
