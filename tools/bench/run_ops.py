"""Runs one list of op calls in PyTorch and, through the run_ops program, in infini_train.

The program reads a line per case: the op's name, then a word per argument. A word is "None" or numbers with
commas between them; for a tensor they are requires_grad, the offset, and each size and stride. A safetensors
file holds "CASE.memoryARGUMENT", the tensor's whole storage, and "CASE.weightOUTPUT", an output's gradient.
"""

import operator
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

REDUCTIONS = ["mean", "sum", "none"]


def loss(function: Callable[..., Tensor], *setting: str) -> Callable[..., Tensor]:
    return lambda x, target, kind, *value: function(
        x, target, reduction=REDUCTIONS[kind], **dict(zip(setting, value, strict=True))
    )


def class_loss(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """With the classes last, not second."""
    return lambda x, target, kind: loss(function)(x.movedim(-1, min(1, x.dim() - 1)), target, kind)


def topk(x: Tensor, k: int, dim: int, largest: bool) -> list[Tensor]:
    """torch.topk leaves the order of equal values open."""
    return [part.narrow(dim, 0, k) for part in torch.sort(x, dim=dim, descending=largest, stable=True)]


# The others are the functions of the same name in torch.nn.functional or torch.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "pow", "eq", "ne", "lt", "le", "gt", "ge"]
    },
    **{name: loss(getattr(F, name)) for name in ["mse_loss", "l1_loss", "kl_div", "binary_cross_entropy"]},
    **{name: getattr(Tensor, name) for name in ["expand", "repeat", "contiguous", "to"]},
    "div": operator.truediv,
    "remainder": operator.mod,
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "prod": lambda x, dim, keep: x.prod() if dim is None else x.prod(dim, keep),
    "var": lambda x, dims, keep, correction: torch.var(x, dims, keepdim=keep, correction=correction),
    "std": lambda x, dims, keep, correction: torch.std(x, dims, keepdim=keep, correction=correction),
    "logsumexp": lambda x, dims, keep: x.logsumexp(tuple(range(x.dim())) if dims is None else dims, keep),
    "vector_norm": torch.linalg.vector_norm,
    "sort": lambda x, dim, descending: torch.sort(x, dim=dim, descending=descending, stable=True),
    "topk": topk,
    "slice": torch.ops.aten.slice,
    "diagonal": lambda x, offset: x.diagonal(offset, -2, -1),
    "squeeze": lambda x, dim: x.squeeze() if dim is None else x.squeeze(dim),
    "flip": lambda x, dim: x.flip(dim),
    "cat": lambda dim, *parts: torch.cat(parts, dim),
    "stack": lambda dim, *parts: torch.stack(parts, dim),
    "pad": lambda x, amounts, value: F.pad(x, amounts, value=value),
    "normalize": lambda x, dim: F.normalize(x, dim=dim),
    "layer_norm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "rms_norm": lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5),
    "attention": lambda q, k, v, mask, causal: F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal
    ),
    "binary_cross_entropy_with_logits": loss(F.binary_cross_entropy_with_logits),
    "huber_loss": loss(F.huber_loss, "delta"),
    "smooth_l1_loss": loss(F.smooth_l1_loss, "beta"),
    "nll_loss": class_loss(F.nll_loss),
    "cross_entropy": class_loss(F.cross_entropy),
}


def torch_function(name: str) -> Callable[..., Any]:
    return FUNCTIONS.get(name) or getattr(F, name, None) or getattr(torch, name)


def as_list(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


@dataclass
class Case:
    name: str
    arguments: Sequence[Any]
    # The gradients of the first outputs. Without any there is no backward pass.
    weights: list[Tensor] = field(default_factory=list)

    def __str__(self) -> str:
        def describe(x: Any) -> str:
            return f"{x.dtype}{list(x.shape)}/{list(x.stride())}" if isinstance(x, Tensor) else str(x)

        return f"{self.name}({', '.join(map(describe, self.arguments))})"


def word(argument: Any) -> str:
    if isinstance(argument, Tensor):
        layout = [n for pair in zip(argument.shape, argument.stride(), strict=True) for n in pair]
        argument = [argument.requires_grad, argument.storage_offset(), *layout]
    numbers = argument if isinstance(argument, Sequence) else [] if argument is None else [argument]
    return ",".join(str(n if isinstance(n, float) else int(n)) for n in numbers) or "None"


def call_program(program: Path, device: str, cases: Sequence[Case], folder: Path, *more: Path) -> list[str]:
    tensors = {}
    for number, case in enumerate(cases):
        for i, x in enumerate(case.arguments):
            if isinstance(x, Tensor):
                count = x.untyped_storage().nbytes() // x.element_size()
                tensors[f"{number}.memory{i}"] = x.detach().as_strided([count], [1], 0).to("cpu", copy=True)
        for i, weight in enumerate(case.weights):
            tensors[f"{number}.weight{i}"] = weight.cpu().clone(memory_format=torch.contiguous_format)
    save_file(tensors, folder / "inputs")
    (folder / "cases").write_text("".join(f"{c.name} {' '.join(map(word, c.arguments))}\n" for c in cases))
    command = [program, device, folder / "cases", folder / "inputs", *more]
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()


def results(program: Path, device: str, cases: Sequence[Case]) -> list[dict[str, Tensor] | str]:
    """For each case, its "outputN" and "gradN" tensors, or the message of its error."""
    with tempfile.TemporaryDirectory() as folder:
        errors = call_program(program, device, cases, Path(folder), Path(folder, "results"))
        found: list[Any] = [{} for _ in cases]
        for key, tensor in load_file(Path(folder, "results")).items():
            number, name = key.split(".")
            found[int(number)][name] = tensor
    for line in errors:
        number, message = line.split(" ", 1)
        found[int(number)] = message
    return found


def seconds(program: Path, device: str, cases: Sequence[Case]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        return [float(line) for line in call_program(program, device, cases, Path(folder))]
