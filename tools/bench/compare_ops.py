"""Times each family of ops beside PyTorch, forward and backward, on small and on large float32 inputs."""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import run_ops
import torch
from run_ops import Case


def cases(side: int, batch: int, device: str) -> Iterator[tuple[str, Case]]:
    """Matrices are `side` by `side`; images and sequences come in batches of `batch`."""

    def floats(*shape: int) -> torch.Tensor:
        return (torch.rand(shape, device=device) + 0.1).requires_grad_()

    def images(channels: int, width: int) -> torch.Tensor:
        return floats(batch, width, width, channels).detach().permute(0, 3, 1, 2).requires_grad_()

    def indices(*shape: int) -> torch.Tensor:
        return torch.randint(side, shape, device=device)

    x, y, row = floats(side, side), floats(side, side), floats(side)
    mask = x > 0.5
    length, width = max(side // 8, 4), min(side, 32)
    q, k, v = (floats(batch // 8 + 1, 8, length, 2 * width) for _ in range(3))
    is_token = (torch.arange(length, device=device) < length - 1).expand(q.size(0), 1, 1, length)
    families: dict[str, list[list[Any]]] = {
        "arithmetic": [["add", x, row], ["mul", x, y], ["div", x, y], ["pow", x, 2.5], ["maximum", x, y]],
        "math": [["exp", x], ["log", x], ["sin", x], ["tanh", x], ["erf", x], ["rsqrt", x], ["abs", x]],
        "masks": [["lt", x, y], ["where", mask, x, y], ["masked_fill", x, mask, 0.0], ["tril", x, 0]],
        "activations": [
            ["relu", x],
            ["gelu", x],
            ["sigmoid", x],
            ["leaky_relu", x, 0.1],
            ["dropout", x, 0.1],
        ],
        "softmax": [["softmax", x, -1], ["log_softmax", x, -1], ["layer_norm", x, row, floats(side)]],
        "reductions": [
            ["sum", x, None, False],
            ["mean", x, 0, False],
            ["amax", x, 1, False],
            ["argmax", x, 1, False],
            ["var", x, 1, False, 1],
            ["cumsum", x, 1],
        ],
        "copies": [
            ["cat", 1, x, y],
            ["contiguous", x.detach().t().requires_grad_()],
            ["pad", x, [4, 4], 0.0],
        ],
        "indexing": [
            ["gather", x, 1, indices(side, side // 4)],
            ["scatter_add", x, 0, indices(side // 4, side), floats(side // 4, side)],
            ["index_select", x, 0, indices(side)],
        ],
        "sorting": [["sort", x, 1, False], ["topk", x, min(side, 10), 1, True]],
        "products": [
            ["matmul", x, y],
            ["matmul", q, k.detach().mT.requires_grad_()],
            ["outer", row, floats(side)],
        ],
        "losses": [
            ["mse_loss", x, y.detach(), 0],
            ["binary_cross_entropy_with_logits", x, y.detach(), 0],
            ["cross_entropy", x, indices(side), 0],
        ],
        "convolution": [
            [
                "conv2d",
                images(2 * width, width),
                floats(2 * width, 2 * width, 3, 3),
                floats(2 * width),
                1,
                1,
                1,
                1,
            ],
            ["conv2d", floats(batch, 3, 2 * width, 2 * width), floats(width, 3, 5, 5), None, 2, 2, 1, 1],
        ],
        "pooling": [
            ["max_pool2d", images(2 * width, 2 * width), 2, 2, 0, 1, False],
            ["max_pool2d", floats(batch, width, 2 * width, 2 * width), 3, 2, 1, 1, False],
            ["avg_pool2d", images(2 * width, 2 * width), 2, 2, 0, False, True],
        ],
        "attention": [["attention", q, k, v, is_token, False]],
    }
    for family, calls in families.items():
        for name, *arguments in calls:
            yield family, Case(name, arguments)


def torch_seconds(case: Case, device: str) -> float:
    """Measured as run_ops measures. This also gives the case its weights."""
    function = torch.topk if case.name == "topk" else run_ops.torch_function(case.name)
    leaves = [x for x in case.arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    output = run_ops.as_list(function(*case.arguments))[0]
    case.weights = [torch.rand(output.shape, device=device)] if output.requires_grad else []

    def per_call(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = run_ops.as_list(function(*case.arguments))[0]
            if case.weights:
                torch.autograd.grad(result, leaves, case.weights)
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    per_call(2)
    calls = 1 + int(0.01 / per_call(1))
    return min(per_call(calls) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/run_ops"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", help="families to time")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print(f"{'':<40}{'infini_train, us':>17}{'PyTorch, us':>13}{'speed':>8}")
    large = (2048, 16) if options.device == "cpu" else (4096, 64)
    for size, (side, batch) in {"small": (4, 1), "large": large}.items():
        chosen = [c for c in cases(side, batch, options.device) if not options.only or c[0] in options.only]
        theirs = [torch_seconds(case, options.device) for _, case in chosen]
        ours = run_ops.seconds(options.program, options.device, [case for _, case in chosen])
        ratios: dict[str, list[float]] = {}
        for (family, case), mine, other in zip(chosen, ours, theirs, strict=True):
            ratios.setdefault(family, []).append(other / mine)
            print(f"{size + ' ' + case.name:<40}{mine * 1e6:>17.1f}{other * 1e6:>13.1f}{other / mine:>8.2f}")
        for family, each in ratios.items():
            print(
                f"{size + ' ' + family + ', geometric mean':<70}{math.prod(each) ** (1 / len(each)):>8.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
