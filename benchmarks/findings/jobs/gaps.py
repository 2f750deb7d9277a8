"""Jobs whose host leaves the GPU idle."""

import gc
import os
import queue
import socket
import tempfile
import threading
import time
from itertools import count
from typing import Any

from benchmarks.findings.case import Steps, case


@case("host_gap", "data_loading")
def resnet_loading_in_the_loop(cured: bool) -> Steps:
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    from benchmarks.findings.parts import DEVICE, adamw, train_classifier, vision

    transform = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    data = datasets.FakeData(1_000_000, (3, 256, 256), transform=transform)
    loader = DataLoader(data, 64, num_workers=12 if cured else 0, pin_memory=True)
    optimizer = adamw(model := vision("resnet50"))
    for batch in loader:  # fault
        inputs, targets = (part.to(DEVICE, non_blocking=True) for part in batch)
        train_classifier(model, optimizer, inputs, targets)
        yield


@case("host_gap", "data_loading")
def llama_with_one_tokenizing_worker(cured: bool) -> Steps:
    import zlib

    import torch
    from torch.utils.data import DataLoader

    from benchmarks.findings.parts import DEVICE, adamw, llama, train_language_model

    def tokenize(rows: list[int]) -> Any:
        words = [f"word {row} {n}".encode() for row in rows for n in range(40960)]
        return torch.tensor([zlib.crc32(word) % 32000 for word in words[::20]]).view(len(rows), -1)

    rows: Any = range(1_000_000)
    loader = DataLoader(
        rows, 4, collate_fn=tokenize, num_workers=8 if cured else 1, pin_memory=True
    )
    optimizer = adamw(model := llama(4).bfloat16())
    for batch in loader:  # fault
        train_language_model(model, optimizer, batch.to(DEVICE, non_blocking=True))
        yield


@case("host_gap", "checkpoint")
def resnet_saving_every_few_steps(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, images, labels, train_classifier, vision

    optimizer, batch = adamw(model := vision("resnet50")), images(128)
    with tempfile.TemporaryDirectory() as folder:
        for epoch in count(1):
            for _ in range(3):
                train_classifier(model, optimizer, batch, labels(batch))
            if not cured or epoch % 1000 == 0:
                torch.save(model.state_dict(), f"{folder}/model.pt")  # fault
            yield


@case("host_gap", "checkpoint")
def llama_saving_pretrained(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, llama, tokens, train_language_model

    optimizer, batch = adamw(model := llama(4, 1024).bfloat16()), tokens(16, 1024)
    with tempfile.TemporaryDirectory() as folder:
        for epoch in count(1):
            for _ in range(2):
                train_language_model(model, optimizer, batch)
            if not cured or epoch % 1000 == 0:
                model.save_pretrained(folder)  # fault
            yield


@case("host_gap", "garbage_collection")
def llama_collecting_each_step(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, llama, tokens, train_language_model

    optimizer, batch = adamw(model := llama(4).bfloat16()), tokens(8, 1024)
    while True:
        train_language_model(model, optimizer, batch)
        if not cured:
            gc.collect()  # fault
        yield


@case("host_gap", "garbage_collection")
def resnet_with_a_heap_of_records(cured: bool) -> Steps:
    from collections import deque

    from benchmarks.findings.parts import adamw, images, labels, train_classifier, vision

    optimizer, batch = adamw(model := vision("resnet50")), images(128)
    history: deque[Any] = deque(maxlen=12)
    if cured:
        gc.set_threshold(1_000_000)
    while True:
        train_classifier(model, optimizer, batch, labels(batch))
        history.append([[n] for n in range(60_000)])  # fault
        yield


@case("host_gap", "allocator")
def llama_emptying_the_cache(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, llama, tokens

    optimizer, batch = adamw(model := llama(4).bfloat16()), tokens(8, 1024)
    while True:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not cured:
            torch.cuda.empty_cache()  # fault
        yield


@case("host_gap", "allocator")
def vit_with_no_memory_caching(cured: bool) -> Steps:
    if not cured:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    import torch

    from benchmarks.findings.parts import images, vision

    model, batch = vision("vit_b_16").bfloat16().eval(), images(256).bfloat16()
    while True:
        with torch.no_grad():
            model(batch)  # fault
        yield


@case("host_gap", "compilation")
def bert_recompiling_for_each_length(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import bert, tokens

    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
    pool = torch.compile(lambda states: states.float().tanh().mean(1), dynamic=cured)
    model = bert().bfloat16().eval().bert
    for step in count():
        with torch.no_grad():
            for _ in range(4):
                states = model(tokens(128, 512)).last_hidden_state
                pool(states[:, : 100 + step % 400].clone())  # fault
        yield


@case("host_gap", "compilation")
def mlp_with_a_constant_in_a_triton_kernel(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import vectors
    from benchmarks.findings.triton_kernels import decay, decay_by_constant

    weight, batch = vectors(8192, 8192).bfloat16() / 90, vectors(16384, 8192).bfloat16()
    kernel = (decay if cured else decay_by_constant)[(weight.numel() // 1024,)]
    while True:
        x = batch
        for _ in range(16):
            x = torch.relu(x @ weight)
        x.mean().item()
        kernel(weight, 1 - time.time() % 1 / 1e4)  # fault
        yield


@case("host_gap", "cpu_throttling", cores=0.25)
def resnet_with_a_quarter_of_a_core(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import adamw, autocast, images, labels, vision

    optimizer, batch = adamw(model := vision("resnet50")), images(128)
    while True:
        with autocast():
            logits = model(batch)  # fault
        torch.nn.functional.cross_entropy(logits, labels(batch)).backward()  # fault
        optimizer.step()  # fault
        optimizer.zero_grad()
        yield


@case("host_gap", "cpu_throttling", cores=0.5)
def bert_inference_with_half_a_core(cured: bool) -> Steps:
    import torch

    from benchmarks.findings.parts import bert, tokens

    model, batch = bert().bfloat16().eval(), tokens(64, 512)
    while True:
        with torch.no_grad():
            model(batch).logits.cpu()  # fault
        yield


@case("host_gap", "python")
def resnet_with_a_metric_in_python(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, images, labels, train_classifier, vision

    optimizer, batch = adamw(model := vision("resnet50")), images(128)
    while True:
        logits = train_classifier(model, optimizer, batch, labels(batch))
        if cured:
            logits.argsort(-1)
        else:
            for row in logits.tolist():
                for _ in range(4):
                    sorted(range(len(row)), key=row.__getitem__)  # fault
        yield


@case("host_gap", "python")
def llama_building_masks_in_python(cured: bool) -> Steps:
    import numpy as np
    import torch

    from benchmarks.findings.parts import adamw, llama, tokens, train_language_model

    optimizer, batch = adamw(model := llama(4).bfloat16()), tokens(8, 1024)
    while True:
        if cured:
            np.tri(1024, dtype=bool)
        else:
            torch.tensor([[j <= i for j in range(1024)] for i in range(1024)])  # fault
        train_language_model(model, optimizer, batch)
        yield


@case("host_gap", "unknown")
def resnet_waiting_for_a_logging_service(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, images, labels, train_classifier, vision

    client, server = socket.socketpair()

    def answer() -> None:
        while server.recv(4096):
            time.sleep(0.08)
            server.send(b"ok")

    threading.Thread(target=answer, daemon=True).start()
    optimizer, batch = adamw(model := vision("resnet50")), images(128)
    while True:
        train_classifier(model, optimizer, batch, labels(batch))
        client.send(b"step")
        if not cured:
            client.recv(2)  # fault
        yield


@case("host_gap", "unknown")
def llama_waiting_for_rewards(cured: bool) -> Steps:
    from benchmarks.findings.parts import adamw, llama, tokens, train_language_model

    rewards: queue.Queue[float] = queue.Queue(4)

    def score() -> None:
        while True:
            time.sleep(0.01 if cured else 0.12)
            rewards.put(1)

    threading.Thread(target=score, daemon=True).start()
    optimizer, batch = adamw(model := llama(4).bfloat16()), tokens(8, 1024)
    while True:
        rewards.get()  # fault
        train_language_model(model, optimizer, batch)
        yield
