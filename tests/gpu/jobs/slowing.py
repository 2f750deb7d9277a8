"""A training loop whose data comes more slowly once the file in SLOW_MARK exists.

inline reads its batches itself. workers has a DataLoader's workers and a thread that pins memory,
and normalises each batch on a second stream. light is that with next to no work for the GPU.
"""

import os
import sys
import time

import loop
import torch
from torch import nn

MODE = sys.argv[1]
BATCH, TOKENS, WIDTH = (2, 8, 64) if MODE == "light" else (64, 512, 768)
MARK = os.environ.get("SLOW_MARK", "")
WORKERS = 0 if MODE == "inline" else 2
USUAL_S, SLOW_S = {"inline": (0, 0.02), "workers": (0.01, 0.08), "light": (0.8, 1.4)}[MODE]


def fetch_shard(index):
    time.sleep(SLOW_S if os.path.exists(MARK) else USUAL_S)
    return torch.randint(1000, (BATCH, TOKENS), generator=torch.Generator().manual_seed(index % 8))


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        return fetch_shard(index)


loader = torch.utils.data.DataLoader(Shards(), None, num_workers=WORKERS, pin_memory=WORKERS > 0)
batches = iter(loader)
layer = nn.TransformerEncoderLayer(WIDTH, WIDTH // 64, 4 * WIDTH, batch_first=True)
layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
model = nn.Sequential(nn.Embedding(1000, WIDTH), layers, nn.Linear(WIDTH, 1000)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
side = torch.cuda.Stream() if WORKERS else torch.cuda.current_stream()
first_and_last = []


def step():
    batch = next(batches)
    with torch.cuda.stream(side):
        tokens = batch.to("cuda", non_blocking=True).clamp(max=999)
    torch.cuda.current_stream().wait_stream(side)
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    first_and_last[1:] = [loss.item()]


def check(steps):
    assert first_and_last[-1] < first_and_last[0]


loop.run(step, check)
