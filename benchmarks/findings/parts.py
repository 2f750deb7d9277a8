"""Models with random weights, and batches for them. Only a job's own process imports this."""

from typing import Any

import torch

DEVICE = "cuda"


def tokens(batch: int, length: int, vocabulary: int = 32000) -> Any:
    return torch.randint(vocabulary, (batch, length), device=DEVICE)


def images(batch: int, size: int = 224) -> Any:
    return torch.randn(batch, 3, size, size, device=DEVICE)


def vectors(batch: int, *shape: int) -> Any:
    return torch.randn(batch, *shape, device=DEVICE)


def labels(inputs: Any, classes: int = 1000) -> Any:
    return torch.randint(classes, (len(inputs),), device=DEVICE)


def autocast() -> Any:
    return torch.autocast(DEVICE, torch.bfloat16)


def adamw(model: Any) -> Any:
    return torch.optim.AdamW(model.parameters(), 1e-5, fused=True)


def llama(layers: int = 6, width: int = 2048, **options: Any) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        use_cache=False,
        **options,
    )
    with torch.device(DEVICE):
        return LlamaForCausalLM(config)


def gpt2(**options: Any) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(activation_function="gelu_pytorch_tanh", use_cache=False, **options)
    with torch.device(DEVICE):
        return GPT2LMHeadModel(config)


def bert(**options: Any) -> Any:
    from transformers import BertConfig, BertForSequenceClassification

    with torch.device(DEVICE):
        return BertForSequenceClassification(BertConfig(vocab_size=32000, **options))


def vision(name: str, channels_last: bool = True) -> Any:
    from torchvision.models import get_model

    with torch.device(DEVICE):
        model = get_model(name)
    return model.to(memory_format=torch.channels_last) if channels_last else model


def train_classifier(model: Any, optimizer: Any, inputs: Any, targets: Any) -> Any:
    """Take one step under autocast, and return the logits."""
    with autocast():
        logits = model(inputs)
        loss = torch.nn.functional.cross_entropy(logits, targets)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return logits


def train_language_model(model: Any, optimizer: Any, batch: Any) -> Any:
    """Take one step, and return the loss."""
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss
