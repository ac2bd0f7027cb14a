#!/usr/bin/env python3
"""Runs parallel layouts beside a single rank: how far they differ, their memory, and what their traces show.

tools/bench/layouts.py [--only ddp,zero3] -- --model d12 --input_bin FILE --total_batch_size 1024 ...

The flags go to gpt2. Ranks share the GPUs that there are, so this says nothing of speed.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

TENSOR = "--tensor_parallel=2 --sequence_parallel"
LAYOUTS = {
    "single": (1, ""),
    "ddp": (2, ""),
    "zero1": (2, "--zero_stage=1"),
    "zero2": (2, "--zero_stage=2"),
    "zero3": (2, "--zero_stage=3"),
    "tensor": (2, TENSOR),
    "pipeline": (2, "--pipeline_parallel=2"),
    "zero_bubble": (2, "--pipeline_parallel=2 --virtual_pipeline_parallel=2 --pipeline_schedule=zero_bubble"),
    "hybrid": (8, f"{TENSOR} --pipeline_parallel=2 --zero_stage=2"),
}
Lines = list[dict[str, Any]]


def run(name: str, build: Path, flags: list[str]) -> tuple[Lines, Lines]:
    """The metrics, and rank 0's trace."""
    ranks, layout = LAYOUTS[name]
    launcher = [str(build / "infini_run"), f"--nproc_per_node={ranks}", "--rdzv_endpoint=127.0.0.1:0", "--"]
    with tempfile.TemporaryDirectory() as folder:
        metrics, trace = Path(folder, "metrics.jsonl"), Path(folder, "trace.json")
        outputs = [f"--metrics_file={metrics}", f"--profile={trace}"]
        job = subprocess.run(
            [*launcher, str(build / "gpt2"), *flags, *layout.split(), *outputs],
            capture_output=True,
            text=True,
        )
        if job.returncode != 0:
            raise SystemExit(f"{name} failed: {job.stderr}")
        steps = [json.loads(line) for line in metrics.read_text().splitlines()]
        return [step for step in steps if "loss" in step], json.loads(trace.read_text())["traceEvents"]


def overlapped_share(trace: Lines) -> float:
    """Of the time in the blocks' backward passes, that during which gradients were being summed."""
    sums = [x for x in trace if x["name"].startswith(("comm.all_reduce", "comm.reduce_scatter"))]
    passes = [
        x for x in trace if x["name"].endswith(" backward") and ("mlp" in x["name"] or "att" in x["name"])
    ]
    both = sum(
        max(0, min(a["ts"] + a["dur"], b["ts"] + b["dur"]) - max(a["ts"], b["ts"]))
        for a in sums
        for b in passes
    )
    return both / sum(x["dur"] for x in passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--build", type=lambda x: Path(x).resolve(), default=Path(__file__).resolve().parents[2] / "build"
    )
    parser.add_argument("--only", default=",".join(list(LAYOUTS)[1:]), help="layouts, with commas between")
    parser.add_argument("--jobs", type=int, default=1, help="layouts to run at a time")
    parser.add_argument("flags", nargs="+")
    options = parser.parse_args()

    names = ["single", *options.only.split(",")]
    print("layout       ranks  loss off by  norm off by  peak MiB  backward overlapped  kernels missing")
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [pool.submit(run, name, options.build, options.flags) for name in names]
        single, single_trace = runs[0].result()
        for name, outcome in zip(names, runs, strict=True):
            steps, trace = outcome.result()
            loss, norm = (
                max(abs(a[key] - b[key]) for a, b in zip(steps, single, strict=True))
                for key in ("loss", "grad_norm")
            )
            ours, expected = (
                {x["name"].split()[0] for x in events if x["tid"] == 1} for events in (trace, single_trace)
            )
            ranks, layout = LAYOUTS[name]
            overlap = "" if ranks == 1 or "_parallel" in layout else f"{overlapped_share(trace):.0%}"
            peak = steps[-1]["peak_memory_mb"]
            print(
                f"{name:12} {ranks:5} {loss:12.1e} {norm:12.1e} {peak:9.0f} {overlap:>20} ",
                ", ".join(sorted(expected - ours)) or "none",
                flush=True,
            )


if __name__ == "__main__":
    main()
