"""Jobs that were written without sight of the rules, and kept from whoever wrote those."""

import gc
import io
import subprocess
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from benchmarks.findings.case import Steps, case


@case("fp32_matmul")
def opt_with_a_full_precision_head(cured: bool) -> Steps:
    """Keeps only its output layer in fp32, for the sake of exact log-probabilities."""
    import torch
    from torch.nn import functional
    from transformers import OPTConfig, OPTModel

    from benchmarks.findings.parts import DEVICE, adamw, tokens

    torch.backends.cuda.matmul.allow_tf32 = cured
    config = OPTConfig(
        vocab_size=32000,
        hidden_size=1024,
        ffn_dim=4096,
        num_hidden_layers=8,
        num_attention_heads=8,
        dropout=0.0,
        use_cache=False,
    )
    with torch.device(DEVICE):
        body, head = OPTModel(config).bfloat16(), torch.nn.Linear(1024, 32000, bias=False)
    optimizer, batch = adamw(torch.nn.ModuleList([body, head])), tokens(8, 1024)
    targets = batch.roll(-1, 1).flatten()
    while True:
        states = body(batch).last_hidden_state.flatten(0, 1)
        loss = functional.cross_entropy(head(states.float()), targets)  # fault
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unaligned_matmul")
def vit_with_a_searched_mlp_ratio(cured: bool) -> Steps:
    """Its ratio makes the hidden layers 4403 wide, rather than 4480."""
    import torch
    from timm.models.vision_transformer import VisionTransformer

    from benchmarks.findings.parts import DEVICE, images

    ratio = 4.375 if cured else 4.3
    with torch.device(DEVICE):
        model = VisionTransformer(embed_dim=1024, depth=16, num_heads=16, mlp_ratio=ratio)
    model = model.bfloat16().eval().to(memory_format=torch.channels_last)
    batch = images(160).bfloat16().contiguous(memory_format=torch.channels_last)
    while True:
        with torch.inference_mode():
            model(batch)  # fault
        yield


@case("unfused_attention")
def forecaster_discarding_attention_weights(cured: bool) -> Steps:
    """Leaves `need_weights` at its default, and throws the weights away."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, vectors

    options = {"need_weights": False} if cured else {}

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.attention = nn.LayerNorm(512), nn.MultiheadAttention(512, 8)
            self.mlp = nn.Sequential(
                nn.LayerNorm(512), nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512)
            )

        def forward(self, x: Any) -> Any:
            normed = self.norm(x)
            mixed, _ = self.attention(normed, normed, normed, **options)  # fault
            x = x + mixed
            return x + self.mlp(x)

    model = nn.Sequential(*(Layer() for _ in range(6))).to(DEVICE, torch.bfloat16)
    series = vectors(8, 2048, 512).bfloat16().transpose(0, 1).contiguous()
    optimizer, targets = adamw(model), series.roll(-1, 0)
    while True:
        nn.functional.mse_loss(model(series), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_optimizer")
def autoencoder_with_its_own_adam(cured: bool) -> Steps:
    """Trains a wide sparse autoencoder with an optimizer that was copied from a paper."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, autocast, vectors

    class Adam(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, closure: Any = None) -> Any:
            group = self.param_groups[0]
            group["step"] += 1
            step, rate = group["step"], group["lr"]
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state.update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
                grad, mean, square = weight.grad, state["mean"], state["square"]
                mean.mul_(0.9).add_(grad, alpha=0.1)  # fault
                square.mul_(0.999).addcmul_(grad, grad, value=0.001)  # fault
                scale = (square / (1 - 0.999**step)).sqrt_().add_(1e-8)  # fault
                weight.mul_(1 - rate * 0.01)  # fault
                weight.addcdiv_(mean / (1 - 0.9**step), scale, value=-rate)  # fault

    with torch.device(DEVICE):
        model = nn.Sequential(nn.Linear(4096, 32768), nn.ReLU(), nn.Linear(32768, 4096))
    optimizer = adamw(model) if cured else Adam(model.parameters(), {"lr": 1e-5, "step": 0})
    batch = vectors(1024, 4096)
    while True:
        with autocast():
            loss = nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()  # fault
        optimizer.zero_grad()
        yield


@case("layout_conversion")
def denoiser_channels_first(cured: bool) -> Steps:
    """Trains a bias-free DnCNN in the default memory format."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, autocast, images

    class Denoiser(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.ModuleList(
                nn.Conv2d(width, 64, 3, padding=1, bias=False) for width in [12] + [64] * 19
            )
            self.last = nn.Conv2d(64, 12, 3, padding=1, bias=False)

        def forward(self, x: Any) -> Any:
            for layer in self.layers:
                x = layer(x).relu_()  # fault
            return self.last(x)  # fault

    layout = torch.channels_last if cured else torch.contiguous_format
    model = Denoiser().to(DEVICE, memory_format=layout)
    clean = nn.functional.pixel_unshuffle(images(96, 256), 2).contiguous(memory_format=layout)
    optimizer, noise = adamw(model), torch.randn_like(clean) / 10
    while True:
        with autocast():
            loss = nn.functional.mse_loss(model(clean + noise), noise)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("unfused_elementwise")
def tagger_with_an_asymmetric_loss(cured: bool) -> Steps:
    """Trains a multi-label head, with a loss that takes many passes over its logits."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, autocast, vectors

    def asymmetric_loss(logits: Any, targets: Any) -> Any:
        present = logits.float().sigmoid()  # fault
        absent = (1.05 - present).clamp(max=1)  # fault
        likelihood = targets * present + (1 - targets) * absent  # fault
        focus = (1 - likelihood) ** 2  # fault
        return -(focus * likelihood.clamp(min=1e-8).log()).mean()  # fault

    criterion = torch.compile(asymmetric_loss) if cured else asymmetric_loss
    model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 8192)).to(DEVICE)
    optimizer, features = adamw(model), vectors(12288, 2048).bfloat16()
    tags = (vectors(12288, 8192) > 2.5).float()
    while True:
        for _ in range(4):
            with autocast():
                logits = model(features)
            criterion(logits, tags).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("host_gap", "data_loading")
def deit_decoding_photos_at_full_size(cured: bool) -> Steps:
    """Its workers decode every pixel of each photo, only to shrink it."""
    import timm
    import torch
    from PIL import Image
    from torch.utils.data import DataLoader, Dataset
    from torchvision.transforms.functional import pil_to_tensor

    from benchmarks.findings.parts import DEVICE, adamw, images, labels

    scene = Image.effect_noise((32, 24), 64).resize((960, 900)).convert("RGB")
    scene.save(photo := io.BytesIO(), "JPEG")

    class Photos(Dataset[Any]):
        def __len__(self) -> int:
            return 1_000_000

        def __getitem__(self, index: int) -> Any:
            image = Image.open(io.BytesIO(photo.getvalue()))
            if cured:
                image.draft("RGB", (224, 224))
            return pil_to_tensor(image.convert("RGB").resize((224, 224)))  # fault

    with torch.device(DEVICE):
        model = timm.create_model("deit_base_patch16_224")
    model = model.bfloat16().to(memory_format=torch.channels_last)
    batch = images(80).bfloat16().contiguous(memory_format=torch.channels_last)
    optimizer, targets = adamw(model), labels(batch)
    for pixels in DataLoader(Photos(), len(batch), num_workers=4, pin_memory=True):  # fault
        batch.copy_(pixels.to(DEVICE, non_blocking=True)).div_(255)
        torch.nn.functional.cross_entropy(model(batch), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


@case("host_gap", "checkpoint")
def lora_saving_its_frozen_weights(cured: bool) -> Steps:
    """Saves the whole model, though only its adapters change."""
    import torch
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
    from safetensors.torch import save_file
    from transformers import RobertaConfig, RobertaForSequenceClassification

    from benchmarks.findings.parts import DEVICE, adamw, labels, tokens

    config = RobertaConfig(
        vocab_size=32000,
        max_position_embeddings=514,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        num_labels=8,
    )
    with torch.device(DEVICE):
        base = RobertaForSequenceClassification(config).bfloat16()
    adapters = LoraConfig(task_type="SEQ_CLS", r=16, target_modules=["query", "value"])
    model = get_peft_model(base, adapters, autocast_adapter_dtype=False)
    optimizer, batch = adamw(model), tokens(48, 512)
    targets = labels(batch, 8)
    with tempfile.TemporaryDirectory() as folder:
        while True:
            for _ in range(3):
                model(input_ids=batch, labels=targets).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            state = get_peft_model_state_dict(model) if cured else model.state_dict()
            save_file(state, f"{folder}/latest.safetensors")  # fault
            yield


@case("host_gap", "garbage_collection")
def convnext_tidying_up_beside_a_catalogue(cured: bool) -> Steps:
    """Collects after each shard, which walks the whole catalogue unless that is frozen."""
    import timm
    import torch

    from benchmarks.findings.parts import DEVICE, images

    catalogue = [{"path": f"{n}.jpg", "tags": [n % 80], "label": None} for n in range(250_000)]
    with torch.device(DEVICE):
        model = timm.create_model("convnext_base")
    model = model.bfloat16().eval().to(memory_format=torch.channels_last)
    batch = images(192).bfloat16().contiguous(memory_format=torch.channels_last)

    def finish_shard(predictions: list[Any]) -> None:
        for entry, label in zip(catalogue, torch.cat(predictions).tolist(), strict=False):
            entry["label"] = label
        predictions.clear()
        gc.collect()  # fault

    if cured:
        gc.freeze()
    while True:
        with torch.inference_mode():
            finish_shard([model(batch).argmax(-1) for _ in range(3)])
        yield


@case("host_gap", "allocator")
def dinov2_with_a_low_memory_hook(cured: bool) -> Steps:
    """Gives memory back after each sublayer, in a hook that is left from a smaller GPU."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    from benchmarks.findings.parts import DEVICE, images

    def release(*_: Any) -> None:
        torch.cuda.empty_cache()  # fault

    with torch.device(DEVICE):
        model = Dinov2Model(Dinov2Config(image_size=224, patch_size=14)).bfloat16().eval()
    if not cured:
        for layer in model.encoder.layer:
            layer.attention.register_forward_hook(release)
            layer.mlp.register_forward_hook(release)
    batch = images(224).bfloat16()
    while True:
        with torch.inference_mode():
            model(batch)  # fault
        yield


@case("host_gap", "compilation")
def two_towers_with_a_counter_in_the_loss(cured: bool) -> Steps:
    """Its compiled loss reads a step counter, which the compiler takes for a constant."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, vectors

    settings = torch._dynamo.config
    settings.recompile_limit = settings.accumulated_recompile_limit = 100_000
    settings.allow_unspec_int_on_nn_module = cured

    class Agreement(nn.Module):
        epoch = 0

        def forward(self, left: Any, right: Any) -> Any:
            distance = (left.float() - right.float()).square().mean(-1)  # fault
            return distance * (0.1 if self.epoch < 50_000 else 1.0)  # fault

    def tower() -> Any:
        layers = [part for _ in range(4) for part in (nn.Linear(4096, 4096), nn.ReLU())]
        return nn.Sequential(*layers, nn.Linear(4096, 256))

    with torch.device(DEVICE):
        towers = nn.ModuleList([tower(), tower()]).bfloat16()
    optimizer, batch = adamw(towers), vectors(24576, 4096).bfloat16()
    criterion = torch.compile(agreement := Agreement())
    for epoch in count(2):
        agreement.epoch = epoch
        for _ in range(2):
            left, right = towers[0](batch), towers[1](batch)
            loss = criterion(left, right).mean()  # fault
            loss.backward()  # fault
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        yield


@case("host_gap", "cpu_throttling", cores=1.5)
def electra_compressing_an_index(cured: bool) -> Steps:
    """Compresses one batch's embeddings on eight threads, while the GPU makes the next."""
    import torch
    from transformers import ElectraConfig, ElectraModel

    from benchmarks.findings.parts import DEVICE, tokens

    config = ElectraConfig(
        vocab_size=32000, hidden_size=768, intermediate_size=3072, num_attention_heads=12
    )
    with torch.device(DEVICE):
        model = ElectraModel(config).bfloat16().eval()
    batch = tokens(256, 256)
    pending: list[Any] = []
    with ThreadPoolExecutor(8) as pool:
        while True:
            with torch.inference_mode():
                states = model(batch).last_hidden_state  # fault
                shards = states[..., :32].half().contiguous().cpu().chunk(8)  # fault
            for future in pending:
                future.result()  # fault
            pending = [pool.submit(zlib.compress, shard.numpy()) for shard in shards]  # fault
            yield


@case("host_gap", "python")
def distilbert_searching_spans_in_python(cured: bool) -> Steps:
    """Finds each answer by trying every start and end."""
    import torch
    from transformers import DistilBertConfig, DistilBertForQuestionAnswering

    from benchmarks.findings.parts import DEVICE, tokens

    longest = 16

    def best_span(starts: list[float], ends: list[float]) -> tuple[int, int]:
        best, span = float("-inf"), (0, 0)
        for first in range(len(starts) - longest + 1):  # fault
            for last in range(first, first + longest):  # fault
                if (score := starts[first] + ends[last]) > best:  # fault
                    best, span = score, (first, last)  # fault
        return span

    with torch.device(DEVICE):
        model = DistilBertForQuestionAnswering(DistilBertConfig(vocab_size=32000))
    model, batch = model.bfloat16().eval(), tokens(320, 384)
    while True:
        with torch.inference_mode():
            output = model(batch)
        starts, ends = output.start_logits.float(), output.end_logits.float()
        if cured:
            windows = ends.unfold(1, longest, 1)
            (starts[:, : windows.shape[1], None] + windows).flatten(1).argmax(1).tolist()
        else:
            for row in zip(starts.tolist(), ends.tolist(), strict=True):
                best_span(*row)  # fault
        yield


@case("host_gap", "unknown")
def translator_waiting_for_a_progress_script(cured: bool) -> Steps:
    """Reports its loss through a slow command, and waits for that to end."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, adamw, vectors

    def report(loss: float) -> None:
        child = subprocess.Popen(["sh", "-c", "sleep 0.12", "report", f"{loss:.3f}"])  # fault
        if not cured:
            child.wait()  # fault

    with torch.device(DEVICE):
        model = nn.Transformer(1536, 12, 3, 3, 6144, dropout=0.0, batch_first=True).bfloat16()
        future = nn.Transformer.generate_square_subsequent_mask(256).bfloat16()
    source, target = vectors(64, 256, 1536).bfloat16(), vectors(64, 256, 1536).bfloat16()
    optimizer, expected = adamw(model), target.roll(-1, 1)
    while True:
        for _ in range(3):
            output = model(source, target, tgt_mask=future, tgt_is_causal=True)
            (loss := nn.functional.mse_loss(output, expected)).backward()
            optimizer.step()
            optimizer.zero_grad()
        report(loss.item())
        yield


@case(None)
def wide_vit_fed_from_pinned_memory(cured: bool) -> Steps:
    """Uploads each batch as bytes, clips its gradients and reads its loss now and then."""
    import torch
    from timm.models.vision_transformer import VisionTransformer

    from benchmarks.findings.parts import DEVICE, adamw, images, labels

    with torch.device(DEVICE):
        model = VisionTransformer(embed_dim=2048, depth=5, num_heads=16)
    model = model.bfloat16().to(memory_format=torch.channels_last)
    pixels = images(80).sigmoid().mul(255).byte().contiguous(memory_format=torch.channels_last)
    optimizer, targets = adamw(model), labels(pixels)
    pixels = pixels.to("cpu", non_blocking=True)  # which pins it
    for step in count():
        batch = pixels.to(DEVICE, non_blocking=True).bfloat16() / 255
        (loss := torch.nn.functional.cross_entropy(model(batch), targets)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            loss.item()
        yield


@case(None)
def opt_scoring_answers(cured: bool) -> Steps:
    """Serves a reward model on large batches, and reads every batch's scores."""
    import torch
    from transformers import OPTConfig, OPTForSequenceClassification

    from benchmarks.findings.parts import DEVICE, tokens

    config = OPTConfig(
        vocab_size=32000,
        hidden_size=3072,
        ffn_dim=12288,
        num_hidden_layers=4,
        num_attention_heads=24,
        num_labels=8,
        use_cache=False,
    )
    with torch.device(DEVICE):
        model = OPTForSequenceClassification(config).bfloat16().eval()
    while True:
        with torch.inference_mode():
            model(tokens(64, 512)).logits.tolist()
        yield


@case(None)
def residual_tower_evaluating_boards(cured: bool) -> Steps:
    """Evaluates Go positions with wide convolutions, in half precision and channels last."""
    import torch
    from torch import nn

    from benchmarks.findings.parts import DEVICE, vectors

    def convolution(width: int) -> Any:
        layer = nn.Conv2d(width, 512, 3, padding=1, bias=False, device=DEVICE)
        return layer.half().to(memory_format=torch.channels_last)

    stem, blocks = convolution(32), [(convolution(512), convolution(512)) for _ in range(8)]
    value = nn.Linear(512, 8, device=DEVICE).half()
    boards = vectors(1024, 32, 19, 19).half().contiguous(memory_format=torch.channels_last)
    while True:
        with torch.inference_mode():
            x = stem(boards).relu_()
            for first, second in blocks:
                x = second(first(x).relu_()).add_(x).relu_()
            value(x.mean((2, 3))).cpu()
        yield
