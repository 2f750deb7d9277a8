"""Jobs that keep the GPU busy with work that could be done faster."""

from typing import Any

from benchmarks.findings.case import Steps, case


@case("fp32_matmul")
def llama_in_fp32(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, llama, tokens

    if cured:
        torch.set_float32_matmul_precision("high")
    model, batch = llama(layers=6, width=1024), tokens(8, 512)
    optimizer = adamw(model)
    while True:
        loss = model(batch, labels=batch).loss  # fault
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("fp32_matmul")
def vit_inference_in_fp32(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import images, vision

    if cured:
        torch.set_float32_matmul_precision("high")
    model, batch = vision("vit_b_16").eval(), images(96)
    while True:
        with torch.no_grad():
            model(batch)  # fault
        yield


@case("unaligned_matmul")
def gpt2_with_its_vocabulary(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, gpt2, tokens

    model = gpt2(vocab_size=50304 if cured else 50257, n_layer=6).bfloat16()
    optimizer, batch = adamw(model), tokens(8, 1024)
    while True:
        loss = model(batch, labels=batch).loss  # fault
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unaligned_matmul")
def mlp_with_odd_widths(cured: bool) -> Steps:
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, vectors

    width = 3000 if cured else 2999
    layers = [part for _ in range(8) for part in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*layers).to(DEVICE, torch.bfloat16)
    optimizer, batch = adamw(model), vectors(16384, width).bfloat16()
    while True:
        loss = model(batch).mean()  # fault
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_attention")
def llama_with_eager_attention(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, llama, tokens

    model = llama(4, 1024, attn_implementation="sdpa" if cured else "eager").bfloat16()
    optimizer, batch = adamw(model), tokens(2, 4096)
    while True:
        loss = model(batch, labels=batch).loss  # fault
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_attention")
def gpt_with_attention_written_out(cured: bool) -> Steps:
    import torch
    from torch import nn
    from torch.nn import functional

    from benchmarks.findings.parts import DEVICE, adamw, autocast, vectors

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv, self.out = (
                nn.LayerNorm(768),
                nn.Linear(768, 2304),
                nn.Linear(768, 768),
            )
            self.mlp = nn.Sequential(
                nn.LayerNorm(768), nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768)
            )

        def forward(self, x: Any) -> Any:
            q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
            if cured:
                mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            else:
                scores = q @ k.transpose(-2, -1) / 8  # fault
                scores = scores.masked_fill(future, float("-inf"))  # fault
                weights = scores.softmax(-1)  # fault
                mixed = weights @ v  # fault
            x = x + self.out(mixed.transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    model, batch = nn.Sequential(*(Block() for _ in range(6))).to(DEVICE), vectors(12, 1024, 768)
    optimizer, future = adamw(model), torch.ones(1024, 1024, device=DEVICE).triu(1).bool()
    while True:
        with autocast():
            loss = model(batch).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_optimizer")
def llama_with_one_tensor_at_a_time(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import llama, tokens

    model, batch = llama(3, 4096).bfloat16(), tokens(2, 1024)
    options = {"fused": True} if cured else {"foreach": False}
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **options)
    while True:
        model(batch, labels=batch).loss.backward()
        optimizer.step()  # fault
        optimizer.zero_grad()
        yield


@case("unfused_optimizer")
def recommender_with_default_adam(cured: bool) -> Steps:
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, autocast, tokens

    with torch.device(DEVICE):
        table = nn.EmbeddingBag(2_000_000, 128)
        model = nn.Sequential(table, nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, 8))
    optimizer = torch.optim.Adam(model.parameters(), fused=cured or None)
    batch = tokens(16384, 20, 2_000_000)
    while True:
        with autocast():
            loss = model(batch).mean()
        loss.backward()
        optimizer.step()  # fault
        optimizer.zero_grad()
        yield


@case("layout_conversion")
def resnet_channels_first(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, autocast, images, labels, vision

    model, batch = vision("resnet50", channels_last=cured), images(128)
    optimizer, targets = adamw(model), labels(batch)
    while True:
        with autocast():
            logits = model(batch)  # fault
        torch.nn.functional.cross_entropy(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("layout_conversion")
def vgg_inference_channels_first(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import images, vision

    model, batch = vision("vgg16", channels_last=cured).half().eval(), images(128).half()
    while True:
        with torch.no_grad():
            model(batch)  # fault
        yield


@case("unfused_elementwise")
def mlp_with_gelu_written_out(cured: bool) -> Steps:
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, vectors

    def gelu(x: Any) -> Any:
        return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))  # fault

    activation = torch.compile(gelu) if cured else gelu
    model = nn.ModuleList(nn.Linear(1024, 1024) for _ in range(6)).to(DEVICE, torch.bfloat16)
    optimizer, batch = adamw(model), vectors(49152, 1024).bfloat16()
    while True:
        x = batch
        for layer in model:
            x = activation(layer(x))
        x.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_elementwise")
def reaction_diffusion(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import vectors

    def advance(u: Any, v: Any) -> Any:
        du = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u  # fault
        dv = v.roll(1, 0) + v.roll(-1, 0) + v.roll(1, 1) + v.roll(-1, 1) - 4 * v  # fault
        r = u * v * v  # fault
        return u + 0.16 * du - r + 0.035 * (1 - u), v + 0.08 * dv + r - 0.1 * v  # fault

    update = torch.compile(advance) if cured else advance
    u, v = vectors(8192, 8192).sigmoid(), vectors(8192, 8192).sigmoid() / 4
    while True:
        u, v = update(u, v)
        yield
