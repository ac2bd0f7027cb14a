"""Trains mnist's two models in it and in PyTorch, on the CPU, and compares their time and accuracy."""

import argparse
import gzip
import re
import subprocess
import time
from pathlib import Path

import torch
from torch import nn


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def values(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    return values("images-idx3", 16).view(-1, 1, 28, 28) / 127.5 - 1, values("labels-idx1", 8).long()


def build(name: str) -> nn.Module:
    layers = []
    for inputs, outputs in [(1, 16), (16, 32)] if name == "cnn" else []:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    features = 32 * 7 * 7 if layers else 28 * 28
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, 10))


def train_in_torch(name: str, folder: Path, epochs: int, tuned: bool) -> tuple[float, float]:
    """The images are already floats in memory, and no DataLoader is in the way."""
    torch.manual_seed(0)
    images, labels = read_split(folder, "train")
    model = build(name).to(memory_format=torch.channels_last if tuned else torch.contiguous_format)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=tuned)
    steps = epochs * -(-len(labels) // 64)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / (steps // 10), (steps - done) / (steps + 1 - steps // 10))
    )
    start = time.perf_counter()
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    images, labels = read_split(folder, "t10k")
    with torch.no_grad():
        guesses = torch.cat([model(batch).argmax(1) for batch in images.split(250)])
    return seconds, (guesses == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/mnist")
    parser.add_argument("--dataset", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--num_epoch", type=int, default=3)
    options = parser.parse_args()
    for name in ["mlp", "cnn"]:
        flags = [f"--dataset={options.dataset}", f"--num_epoch={options.num_epoch}", f"--model={name}"]
        output = subprocess.check_output([options.program, "--device=cpu", *flags], text=True)
        ours = sum(map(float, re.findall(r"\| ([\d.]+) s", output)))
        print(f"{name}: infini_train {ours:.2f} s, accuracy {output.split()[-1]}")
        for tuned, label in [(False, "PyTorch"), (True, "PyTorch with fused Adam and channels last")]:
            seconds, accuracy = train_in_torch(name, options.dataset, options.num_epoch, tuned)
            print(
                f"{name}: {label} {seconds:.2f} s ({seconds / ours:.2f}x), accuracy {accuracy:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
