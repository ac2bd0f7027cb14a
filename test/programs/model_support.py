"""Runs the programs on saved models, and compares what they give with reference_models.py."""

import contextlib
import json
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reference_models import Metrics, Tensor, largest_difference, loss_of, random_tokens, safetensors, torch
from script_support import BUILD, Flags, ScratchTestCase, as_arguments, llmc_header, read_metrics


@contextlib.contextmanager
def edit_json(path: Path) -> Iterator[dict[str, Any]]:
    settings = json.loads(path.read_text())
    yield settings
    path.write_text(json.dumps(settings))


@contextlib.contextmanager
def edit_tensors(path: Path) -> Iterator[dict[str, Tensor]]:
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    yield tensors
    safetensors.torch.save_file(tensors, path)


class ModelTestCase(ScratchTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.tokens = random_tokens(1000)
        self.token_file = self.write_tokens("tokens.bin", self.tokens.tolist())

    def write_tokens(self, name: str, ids: Sequence[int]) -> Path:
        return self.write(name, llmc_header(20240801, 7, len(ids)) + struct.pack(f"<{len(ids)}I", *ids))

    def save(self, model: Any, name: str = "model", **options: Any) -> Path:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        model.save_pretrained(self.folder / name, **options)
        return self.folder / name

    def start(self, flags: Flags, program: str = "gpt2") -> subprocess.CompletedProcess[str]:
        """Unless the flags say otherwise: no training, in order, in float32, on the CPU."""
        flags = dict(num_iteration=0, shuffle="false", dtype="float32", device="cpu") | flags
        command = [str(BUILD / program), *as_arguments(flags)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=600)

    def run_program(self, flags: Flags, program: str = "gpt2") -> Metrics:
        metrics = self.folder / "metrics.jsonl"
        metrics.unlink(missing_ok=True)
        result = self.start(flags | {"metrics_file": metrics}, program)
        self.assertEqual(result.returncode, 0, result.stderr)
        return read_metrics(metrics)

    def assert_refused(self, flags: Flags, *phrases: Any) -> None:
        result = self.start(flags)
        self.assertEqual((result.returncode, len(result.stderr.splitlines())), (1, 1), result.stderr)
        self.assertEqual(result.stdout, "", "the refusal came after training")
        for phrase in phrases:
            self.assertIn(str(phrase), result.stderr)

    def assert_trains_alike(self, ours: Metrics, theirs: Metrics) -> None:
        self.assertLess(largest_difference(ours, theirs, "loss"), 1e-4)
        self.assertLess(largest_difference(ours, theirs, "grad_norm"), 1e-4)

    def our_logits(
        self, ids: Tensor, model: Path, device: str = "cpu", adapters: Path | None = None
    ) -> Tensor:
        command = [BUILD / "dump_logits", device, model, adapters or "", *map(str, ids.tolist())]
        result = subprocess.run(command, capture_output=True, timeout=600)
        self.assertEqual(result.returncode, 0, result.stderr)
        return torch.frombuffer(bytearray(result.stdout), dtype=torch.float32).view(len(ids), -1)

    def assert_logits(self, ours: Tensor, model: Any, ids: Tensor, tolerance: float = 2e-5) -> float:
        with torch.no_grad():
            difference = float((ours - model(ids[None]).logits[0]).abs().max())
        self.assertLess(difference, tolerance)
        return difference

    def validation_loss(self, flags: Flags, program: str = "gpt2") -> float:
        """At the end of a run, on the file's first two sequences."""
        evaluation = dict(input_val_bin=self.token_file, batch_size=2, sequence_length=23, val_max_steps=1)
        return self.run_program(flags | evaluation, program)[-1]["val_loss"]

    def reference_loss(self, model: Any) -> float:
        return loss_of(model, self.tokens, 0, 2, 23).item()

    def assert_evaluates_as(self, flags: Flags, model: Any) -> None:
        self.assertAlmostEqual(self.validation_loss(flags), self.reference_loss(model), delta=1e-5)
