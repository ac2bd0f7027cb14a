#!/usr/bin/env python3
"""Times training workloads in infini_train and in PyTorch, one after the other, and prints a table.

Run it with a Python that has PyTorch, after building. docs/performance.md describes the workloads.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Workload:
    model: str
    batch_size: int
    sequence_length: int
    device: str = "cuda"
    dtype: str = "bfloat16"
    compile: str = "whole"  # See torch_train.py.
    lora: bool = False
    accumulation: int = 1
    example_length: int = 0  # Of packed examples, if not 0.

    @property
    def steps(self) -> int:
        return 20 if self.device == "cuda" else 4


WORKLOADS = {
    "W1": Workload("gpt2", 32, 1024),
    "W2": Workload("llama3.2-1b", 8, 2048),
    "W3": Workload("gpt2", 4, 64, compile="graphs"),
    "W4": Workload("llama3.2-1b", 4, 2048, lora=True),
    "medium": Workload("gpt2-medium", 16, 1024, compile="blocks"),
    "xl": Workload("gpt2-xl", 8, 1024, compile="blocks"),
    "3b": Workload("llama3.2-3b", 2, 2048, compile="blocks"),
    "short": Workload("gpt2", 64, 512, compile="blocks"),
    "odd": Workload("gpt2", 32, 1001, compile="blocks"),
    "long": Workload("llama3.2-1b", 2, 8192, compile="blocks"),
    "accumulated": Workload("gpt2", 16, 1024, compile="blocks", accumulation=4),
    "packed": Workload("llama3.2-1b", 8, 2048, compile="blocks", example_length=341),
    "C1": Workload("gpt2", 4, 256, "cpu", "float32", "off"),
    "C1-long": Workload("gpt2", 1, 1024, "cpu", "float32", "off"),
    "C1-llama": Workload("smollm2-135m", 4, 256, "cpu", "float32", "off"),
    "C1-llama-long": Workload("smollm2-135m", 1, 2048, "cpu", "float32", "off"),
}
WORKLOADS |= {
    "C2" + name[2:]: replace(work, dtype="bfloat16") for name, work in WORKLOADS.items() if name[:2] == "C1"
}
WORKLOADS |= {f"{name}f": replace(WORKLOADS[name], dtype="float8") for name in ("W1", "W2", "W4")}

# A LLaMA that is small enough for a CPU. It is no preset.
SMOLLM2_135M = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "intermediate_size": 1536,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Result:
    tokens_per_s: float
    peak_gib: float | None


def run(program: list[str], flags: dict[str, object]) -> str:
    command = program + [f"--{name}={value}" for name, value in flags.items()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_examples(path: Path, length: int) -> Path:
    """Prompts and answers that take `length` positions each, at a token for each byte."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (2000, length), np.uint8)
    texts = (row.tobytes().decode() for row in letters)
    rows = ({"prompt": text[: length // 2], "completion": text[length // 2 :]} for text in texts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def time_ours(work: Workload, build: Path, tokens: str, scratch: Path) -> Result:
    warmup, metrics = 5 if work.device == "cuda" else 2, scratch / "metrics.jsonl"
    metrics.unlink(missing_ok=True)
    flags: dict[str, object] = {
        name: getattr(work, name) for name in ("model", "batch_size", "sequence_length", "device", "dtype")
    }
    flags |= {"num_iteration": warmup + work.steps, "metrics_file": metrics}
    flags["total_batch_size"] = work.accumulation * work.batch_size * work.sequence_length
    if work.model == "smollm2-135m":
        (config := scratch / "config.json").write_text(json.dumps(SMOLLM2_135M))
        flags["model"] = config
    if work.example_length:
        flags["input"] = write_examples(scratch / "examples.jsonl", work.example_length)
    else:
        flags["input_bin"] = tokens
    if work.lora:
        flags |= {"lora_rank": 16, "lora_alpha": 32, "lora_target_modules": "all-linear"}
    run([str(build / ("gpt2" if "gpt2" in work.model else "llama3"))], flags)
    steps = [json.loads(line) for line in metrics.read_text().splitlines()][warmup:]
    return Result(
        statistics.median(step["tokens_per_s"] for step in steps), steps[-1]["peak_memory_mb"] / 1024
    )


@functools.cache
def time_pytorch(work: Workload) -> Result:
    flags: dict[str, object] = {"batch_size": work.batch_size, "sequence_length": work.sequence_length}
    if work.lora:
        output = run([sys.executable, str(HERE / "hf_lora.py"), "--compile"], flags)
    else:
        names = ("model", "device", "dtype", "compile", "steps", "accumulation", "example_length")
        flags |= {name: getattr(work, name) for name in names}
        output = run([sys.executable, str(HERE / "torch_train.py")], flags)
    report = json.loads(output.splitlines()[-1])
    return Result(report["tokens_per_s"], report["peak_gib"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument(
        "--input_bin", help="a token file for our runs; by default random tokens, as PyTorch gets"
    )
    args = parser.parse_args()

    print("| Workload | Tokens/s | GiB | PyTorch tokens/s | PyTorch GiB | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        random_tokens = Path(folder) / "tokens.bin"
        np.random.default_rng(0).integers(49152, size=1 << 21, dtype=np.uint16).tofile(random_tokens)
        for name in args.workloads:
            work = WORKLOADS[name]
            ours = time_ours(work, args.build, args.input_bin or str(random_tokens), Path(folder))
            theirs = time_pytorch(replace(work, dtype="bfloat16") if work.dtype == "float8" else work)
            cells = [
                f"{r.tokens_per_s:,.0f} | " + (f"{r.peak_gib:.1f}" if r.peak_gib else "")
                for r in (ours, theirs)
            ]
            ratio = ours.tokens_per_s / theirs.tokens_per_s
            print(f"| {name} | {cells[0]} | {cells[1]} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
