#!/usr/bin/env python3
"""Trains for many steps, with validation, samples, checkpoints and TensorBoard, and looks for leaks.

tools/bench/soak.py [--steps 20000] [-- --device cuda --model tiny ...]

The flags go to gpt2. It compares the second tenth of the run with the last, and fails if anything grew.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = dict(model_type="gpt2", vocab_size=257, n_positions=32, n_layer=2, n_embd=16, n_head=2)
READINGS_PER_TENTH = 15
# The growth that passes for noise. 2 MiB is about 130 bytes a step over the default length.
ALLOWED_GROWTH = {
    "resident MiB": 2,
    "allocator MiB": 0,
    "driver MiB": 2,
    "descriptors": 0,
    "threads": 0,
}
Reading = dict[str, float]


def driver_memory(pid: int) -> Reading:
    """All that the process holds on its GPU. In most containers, the driver knows it by another id."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    row = re.search(rf"^{pid}, (\d+)$", subprocess.run(query, capture_output=True, text=True).stdout, re.M)
    return {"driver MiB": int(row[1])} if row else {}


def read_process(pid: int, step_line: str, on_gpu: bool) -> Reading:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        "resident MiB": int(status["VmRSS"].split()[0]) / 1024,
        "allocator MiB": int(step_line.partition("| peak ")[2].split()[0]),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(status["Threads"]),
    } | (driver_memory(pid) if on_gpu else {})


def soak(program: Path, folder: Path, steps: int, flags: list[str]) -> dict[int, Reading]:
    """Readings by step."""
    (folder / "config.json").write_text(json.dumps(MODEL))
    # It is stopped before its end, so that it is alive for the last reading.
    usual = f"""--num_iteration={2 * steps} --sequence_length=32 --batch_size=2 --learning_rate=1e-3
        --val_loss_every=50 --val_max_steps=2 --sample_every=100 --prompt=The --text_length=16
        --save_interval=100""".split()
    paths = dict(model=folder / "config.json", input=ROOT / "docs/*.md", input_val=ROOT / "README.md")
    paths |= {flag: folder / flag for flag in ("save", "metrics_file", "tensorboard_dir")}
    command = [str(program), *usual, *(f"--{flag}={path}" for flag, path in paths.items()), *flags]
    on_gpu = "cuda" in " ".join(flags)
    interval = max(steps // 10 // READINGS_PER_TENTH, 1)
    readings = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                step = re.match(rf"step +(\d+)/{2 * steps} \| train loss", line)
                if step and int(step[1]) % interval == 0:
                    readings[int(step[1])] = read_process(process.pid, line, on_gpu)
                if step and int(step[1]) == steps:
                    return readings
        finally:
            process.kill()
    raise SystemExit("the run ended early")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        readings = soak(arguments.build / "gpt2", Path(folder), arguments.steps, arguments.flags)

    grown = []
    print(f"{'':16}{'early':>10}{'late':>10}")
    for name in readings[max(readings)]:
        # Saves come and go with their threads, files and snapshots. What leaks raises the floor.
        early, late = (
            min(x[name] for step, x in readings.items() if (step - 1) * 10 // arguments.steps == tenth)
            for tenth in (1, 9)
        )
        print(f"{name:16}{early:10.1f}{late:10.1f}")
        if late > early + ALLOWED_GROWTH[name]:
            grown.append(name)
    if grown:
        raise SystemExit(f"grew: {', '.join(grown)}")


if __name__ == "__main__":
    main()
