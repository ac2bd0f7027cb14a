#!/usr/bin/env python3
"""Draws the validation loss of runs against their wall time, from their metrics files. Needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt


def validation_curve(metrics: Path) -> tuple[list[float], list[float]]:
    elapsed, seconds, losses = 0.0, [], []
    for line in map(json.loads, metrics.read_text().splitlines()):
        elapsed += line.get("step_ms", 0) / 1000
        if "val_loss" in line:
            seconds.append(elapsed)
            losses.append(line["val_loss"])
    return seconds, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("metrics", type=Path, nargs="+", help="each is labelled with its file's name")
    parser.add_argument("--highest", type=float, help="the largest loss to show")
    args = parser.parse_args()

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for metrics in args.metrics:
        axes.plot(*validation_curve(metrics), marker=".", label=metrics.stem)
    axes.set(xlabel="seconds", ylabel="validation loss")
    axes.set_xlim(left=0)
    axes.set_ylim(top=args.highest)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
