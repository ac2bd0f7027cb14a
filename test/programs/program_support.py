"""Runs gpt2 on a very small model, for tests that need only the standard library."""

import json
import os
import random
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from script_support import BUILD, Flags, ScratchTestCase, as_arguments, llmc_header, read_metrics

GPT2 = BUILD / "gpt2"
SMALL_MODEL = dict(model_type="gpt2", vocab_size=259, n_positions=64, n_layer=2, n_embd=24, n_head=2)


def command(flags: Flags) -> list[str]:
    """On the CPU unless the flags say otherwise."""
    return [str(GPT2), *as_arguments({"device": "cpu"} | flags)]


def environment(threads: int = 1) -> dict[str, str]:
    """A model this small gains nothing from threads, and on a busy machine they wait for each other."""
    return os.environ | {"OMP_NUM_THREADS": str(threads)}


def has_gpu() -> bool:
    probe = command(dict(device="cuda", model="tiny", num_iteration=0))
    return subprocess.run(probe, capture_output=True).returncode == 0


class Run:
    def __init__(self, process: subprocess.CompletedProcess[str], metrics: list[dict[str, Any]]) -> None:
        self.output, self.log, self.metrics = process.stdout, process.stderr, metrics

    def values(self, key: str) -> dict[int, Any]:
        """By step."""
        return {line["step"]: line[key] for line in self.metrics if key in line}

    @property
    def losses(self) -> dict[int, float]:
        return self.values("loss")


class ProgramTestCase(ScratchTestCase):
    def setUp(self) -> None:
        super().setUp()
        # Twelve sequences, so that a pass is three steps.
        self.ids = random.Random(0).choices(range(40), k=12 * 16 + 1)
        self.tokens = self.write_tokens("tokens.bin", self.ids)
        self.config = self.write("small/config.json", json.dumps(SMALL_MODEL))
        self.training: Flags = dict(
            model=self.config, input_bin=self.tokens, sequence_length=16, learning_rate=0.01, dtype="float32"
        )

    def write_tokens(self, name: str, ids: Sequence[int]) -> Path:
        return self.write(name, llmc_header(20240520, 1, len(ids)) + struct.pack(f"<{len(ids)}H", *ids))

    def write_tokenizer(self) -> Path:
        """The 256 bytes, then "th", "the" and the end of a text. It knows only ASCII."""
        letters = [chr(byte) if 32 < byte < 127 else chr(256 + byte) for byte in range(256)]
        vocabulary = {token: index for index, token in enumerate([*letters, "th", "the"])}
        tokenizer = {
            "added_tokens": [{"id": 258, "content": "<|endoftext|>", "special": True}],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
            "model": {"type": "BPE", "vocab": vocabulary, "merges": ["t h", "th e"]},
        }
        return self.write("words/tokenizer.json", json.dumps(tokenizer))

    def write_llmc_tokenizer(self) -> Path:
        """Token 7 is "<7>"."""
        tokens = [f"<{index}>".encode() for index in range(259)]
        return self.write(
            "words.bin", llmc_header(20240328, 2, 259, 258) + b"".join(bytes([len(t)]) + t for t in tokens)
        )

    def execute(
        self, arguments: list[str], threads: int = 1, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        usual = dict(cwd=self.folder, env=environment(threads), timeout=600, stdout=subprocess.PIPE)
        return subprocess.run(
            arguments, stderr=subprocess.PIPE, text=True, errors="replace", **usual | options
        )

    def attempt(self, flags: Flags, threads: int = 1, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.execute(command(flags), threads, **options)

    def succeed(self, flags: Flags, **options: Any) -> Run:
        metrics = self.folder / "metrics.jsonl"
        metrics.unlink(missing_ok=True)
        process = self.attempt(flags | {"metrics_file": metrics}, **options)
        self.assertEqual(process.returncode, 0, process.stderr)
        return Run(process, read_metrics(metrics))

    def train(self, **changes: Any) -> Run:
        return self.succeed(self.training | changes)

    def assert_mistake(self, flags: Flags, *phrases: Any) -> None:
        """One line on standard error, before any training."""
        process = self.attempt(flags)
        self.assertIn(process.returncode, (1, 2), (flags, process.stderr))
        self.assertEqual((process.stdout, process.stderr.count("\n")), ("", 1), process.stderr)
        for phrase in phrases:
            self.assertIn(str(phrase), process.stderr)

    def assert_close(self, ours: dict[int, float], expected: dict[int, float], tolerance: float) -> None:
        self.assertEqual(ours.keys(), expected.keys())
        for step, value in expected.items():
            self.assertAlmostEqual(ours[step], value, delta=tolerance, msg=f"step {step}")
