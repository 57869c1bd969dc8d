"""A plain PyTorch loop that trains a new head on a frozen ResNet-18. Prints its seconds, without imports and setup."""

import io
import sys
import time

import numpy as np
import timm
import torch

from benchmarks.speed.cases import CLASSES, LEARNING_RATE
from benchmarks.speed.pytorch_step import configure


def seconds_to_fine_tune(dataset: str, epochs: int, batch_size: int, device: str) -> float:
    # Pretrained weights would take the same time, and a download.
    network = timm.create_model("resnet18", num_classes=CLASSES).to(device).eval().requires_grad_(False)
    optimizer = torch.optim.AdamW(network.fc.requires_grad_().parameters(), LEARNING_RATE)
    started = time.perf_counter()
    with np.load(dataset) as arrays:
        images, labels = torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(batch_size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images[rows].to(device)), labels[rows].to(device)).backward()
            optimizer.step()
    torch.save(network.state_dict(), io.BytesIO())
    return time.perf_counter() - started


if __name__ == "__main__":
    dataset, epochs, batch_size, device, threads = sys.argv[1:]
    configure(int(threads))
    print(seconds_to_fine_tune(dataset, int(epochs), int(batch_size), device))
