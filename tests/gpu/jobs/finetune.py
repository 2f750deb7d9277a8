"""Trains a vision transformer with Hugging Face's Trainer. It downloads nothing.

As it stands, its data loader is too slow for a GPU. `--workers 12` mends that.
"""

import argparse
import io
import tempfile

import numpy as np
import torch
from PIL import Image, ImageFilter
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--batch", type=int, default=64)
parser.add_argument("--steps", type=int, default=5000)
options = parser.parse_args()


class Photos(torch.utils.data.Dataset):
    """One made-up JPEG, decoded and augmented anew for each sample."""

    def __init__(self):
        file, noise = io.BytesIO(), np.random.default_rng(0).integers(256, size=(48, 64, 3))
        Image.fromarray(noise.astype("uint8")).resize((512, 384)).save(file, "JPEG")
        self.jpeg = file.getvalue()

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        photo = Image.open(io.BytesIO(self.jpeg)).rotate(index % 30).resize((224, 224))
        pixels = torch.from_numpy(np.array(photo.filter(ImageFilter.SMOOTH)))
        return {"pixel_values": pixels.permute(2, 0, 1) / 255, "labels": index % 10}


with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=options.batch,
        dataloader_num_workers=options.workers,
        max_steps=options.steps,
        bf16=torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    model = ViTForImageClassification(ViTConfig(num_labels=10))
    Trainer(model, arguments, train_dataset=Photos()).train()
