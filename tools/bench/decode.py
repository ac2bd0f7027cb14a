#!/usr/bin/env python3
"""Times greedy decoding in infini_train and in Transformers, one after the other, and prints a table.

Run it with a Python that has Transformers, after building. docs/generation.md describes the workloads.
"""

import argparse
import itertools
import json
import random
import statistics
import string
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RUNS = 3
WARM_UPS = 1


@dataclass(frozen=True)
class Workload:
    model: str
    batch_size: int = 1
    prompt_length: int = 128
    new_tokens: int = 256
    device: str = "cuda"
    dtype: str = "bfloat16"


WORKLOADS = {
    "W5": Workload("llama3.2-1b"),
    "batch32": Workload("llama3.2-1b", batch_size=32),
    "prompt4096": Workload("llama3.2-1b", prompt_length=4096),
    "gpt2": Workload("gpt2"),
    "cpu": Workload("gpt2", prompt_length=32, new_tokens=128, device="cpu", dtype="float32"),
    "cpu-bfloat16": Workload("gpt2", prompt_length=32, new_tokens=128, device="cpu"),
}
LLAMA_1B = dict(
    model_type="llama",
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
)
CONFIGS: dict[str, dict[str, Any]] = {"gpt2": dict(model_type="gpt2"), "llama3.2-1b": LLAMA_1B}


def time_ours(work: Workload, build: Path, quantize: str) -> float:
    """Tokens per second, from the times at which the program prints each batch. A preset reads bytes."""
    letters = random.Random(0)
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as prompts:
        for _ in range((WARM_UPS + RUNS) * work.batch_size):
            text = "".join(letters.choices(string.ascii_letters, k=work.prompt_length))
            print(json.dumps({"prompt": text}), file=prompts, flush=True)
        flags = dict(
            model=work.model, device=work.device, dtype=work.dtype, quantize=quantize, num_iteration=0
        )
        flags |= dict(prompt_file=prompts.name, batch_size=work.batch_size)
        flags |= dict(text_length=work.new_tokens, temperature=0)
        command = [str(build / "llama3"), *(f"--{name}={value}" for name, value in flags.items())]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            rows = [(time.perf_counter(), line) for line in process.stdout or []]
    if process.returncode != 0:
        raise SystemExit(process.returncode)
    batches = [rows[first : first + work.batch_size] for first in range(0, len(rows), work.batch_size)]
    return statistics.median(
        sum(len(json.loads(line)["continuation_ids"]) for _, line in batch) / (batch[-1][0] - before[-1][0])
        for before, batch in itertools.pairwise(batches[WARM_UPS - 1 :])
    )


def time_transformers(work: Workload, compiled: bool, runs: int) -> float:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    config = transformers.AutoConfig.for_model(**CONFIGS[work.model])
    with torch.device(work.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, work.dtype)).eval()
        prompts = torch.randint(256, (work.batch_size, work.prompt_length))

    def seconds() -> float:
        start = time.perf_counter()
        model.generate(
            prompts,
            min_new_tokens=work.new_tokens,
            max_new_tokens=work.new_tokens,
            do_sample=False,
            cache_implementation="static"
            if compiled
            else "dynamic",  # A static cache turns on torch.compile.
        ).cpu()
        return time.perf_counter() - start

    for _ in range(2 if compiled else 1):
        seconds()
    return work.batch_size * work.new_tokens / statistics.median(seconds() for _ in range(runs))


def cpu_read_bandwidth() -> float:
    """In GB/s: the best of five sums over a gigabyte, on all threads."""
    import torch

    values = torch.ones(1 << 28)
    starts = [time.perf_counter()]
    for _ in range(5):
        values.sum()
        starts.append(time.perf_counter())
    return float(values.nbytes / min(b - a for a, b in itertools.pairwise(starts)) / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--transformers", choices=["eager", "compiled", "none"], default="eager")
    parser.add_argument("--transformers_runs", type=int, default=RUNS)
    args = parser.parse_args()

    print("| Workload | Tokens/s | With int8 | Transformers |\n|---|---|---|---|")
    for name in args.workloads:
        work = WORKLOADS[name]
        rates = [time_ours(work, args.build, quantize) for quantize in ("none", "int8")]
        if args.transformers != "none":
            rates.append(time_transformers(work, args.transformers == "compiled", args.transformers_runs))
        print("|", name, "|", " | ".join(f"{rate:,.1f}" for rate in rates), "|", flush=True)
    if any(WORKLOADS[name].device == "cpu" for name in args.workloads):
        print(f"\nThe CPU reads memory at {cpu_read_bandwidth():.1f} GB/s.")


if __name__ == "__main__":
    main()
