"""A small transformer in training."""

import loop
import torch
from torch import nn

WORDS, WIDTH = 16384, 1024
layer = nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, activation="gelu", batch_first=True)
model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH), nn.TransformerEncoder(layer, 6), nn.Linear(WIDTH, WORDS)
).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
batch = torch.randint(WORDS, (48, 512)).pin_memory()
losses = []


def step():
    tokens = batch.to("cuda", non_blocking=True)
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())


def check(steps):
    assert len(losses) == steps
    assert losses[-1] < losses[0]


loop.run(step, check)
