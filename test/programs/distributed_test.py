"""Every layout, as real processes, gives what one process gives, and no mishap costs a checkpoint."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from program_support import GPT2, SMALL_MODEL, ProgramTestCase, Run, command, environment
from script_support import Flags, mpirun, read_metrics

GPT2_MODEL = SMALL_MODEL | dict(n_layer=5, n_head=3)
LLAMA_MODEL = dict(
    model_type="llama",
    vocab_size=259,
    hidden_size=24,
    intermediate_size=41,
    num_hidden_layers=5,
    num_attention_heads=4,
    num_key_value_heads=2,
)
TP2: Flags = dict(tensor_parallel=2)
SP2: Flags = TP2 | dict(sequence_parallel="true")
PP2: Flags = dict(pipeline_parallel=2)
# Ranks and flags.
LAYOUTS: list[tuple[int, Flags]] = [
    *((2, dict(zero_stage=stage)) for stage in range(4)),
    (2, TP2),
    (2, SP2 | dict(recompute="selective")),
    (2, PP2 | dict(pipeline_schedule="gpipe")),
    (2, PP2 | dict(virtual_pipeline_parallel=2)),
    (4, dict(pipeline_parallel=4, pipeline_schedule="zero_bubble", recompute="full")),
    (8, TP2 | PP2),
    (8, SP2 | PP2 | dict(zero_stage=3, virtual_pipeline_parallel=2, pipeline_schedule="zero_bubble")),
]


def infini_run(ranks: int, *options: str) -> list[str]:
    launcher = str(GPT2.with_name("infini_run"))
    return [launcher, f"--nproc_per_node={ranks}", "--rdzv_endpoint=127.0.0.1:0", *options, "--"]


def children(pid: int) -> list[int]:
    return [int(x) for path in Path(f"/proc/{pid}/task").glob("*/children") for x in path.read_text().split()]


def tensors(path: Path) -> dict[str, tuple[float, ...]]:
    """Those of a float32 safetensors file."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    entries.pop("__metadata__", None)
    places = {name: entry["data_offsets"] for name, entry in entries.items()}
    return {
        name: struct.unpack_from(f"<{(b - a) // 4}f", data, 8 + length + a) for name, (a, b) in places.items()
    }


class DistributedTestCase(ProgramTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.root = self.folder / "run"
        self.metrics = self.folder / "metrics.jsonl"
        self.gpt2 = self.write("gpt2/config.json", json.dumps(GPT2_MODEL))
        self.llama = self.write("llama/config.json", json.dumps(LLAMA_MODEL))
        # Five validation sequences divide evenly among no ranks.
        validation = self.write_tokens("val.bin", self.ids[: 5 * 16 + 1])
        self.training |= dict(
            model=self.llama,
            input_val_bin=validation,
            batch_size=2,
            total_batch_size=8 * 16,
            num_iteration=4,
            learning_rate=0.003,
            weight_decay=0.1,
        )

    @contextlib.contextmanager
    def started(self, launcher: list[str], flags: Flags) -> Iterator[Any]:
        """Whatever happens, the job ends with the block."""
        line = launcher + command(self.training | dict(metrics_file=self.metrics, comm_timeout=120) | flags)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            line, stdout=pipe, stderr=pipe, text=True, errors="replace", env=environment()
        ) as job:
            try:
                yield job
            finally:
                job.terminate()

    def launch(self, launcher: list[str], flags: Flags) -> Run:
        self.metrics.unlink(missing_ok=True)
        with self.started(launcher, flags) as job:
            output, log = job.communicate(timeout=600)
        self.assertEqual(job.returncode, 0, log)
        return Run(subprocess.CompletedProcess([], 0, output, log), read_metrics(self.metrics))

    def assert_same(self, ours: Run, serial: Run, after_step: int = 0) -> None:
        for key in ("loss", "grad_norm", "val_loss"):
            expected = {step: value for step, value in serial.values(key).items() if step > after_step}
            self.assert_close(ours.values(key), expected, 1e-4)


class LayoutTest(DistributedTestCase):
    def check_layouts(self, launcher: Any, layouts: list[tuple[int, Flags]]) -> None:
        """Each layout takes two steps, from the checkpoint of the one before."""
        for model in (self.gpt2, self.llama):
            serial = self.train(model=model, num_iteration=2 * len(layouts), val_loss_every=2)
            shutil.rmtree(self.root, ignore_errors=True)
            for index, (ranks, layout) in enumerate(layouts):
                with self.subTest(model=model.parent.name, ranks=ranks, **layout):
                    last = 2 * index + 2
                    flags = layout | dict(model=model, load=self.root, save=self.root, num_iteration=last)
                    ours = self.launch(launcher(ranks), flags)
                    self.assertEqual(len(ours.output.splitlines()), 3)
                    for key in ("loss", "grad_norm", "val_loss"):
                        expected = {k: x for k, x in serial.values(key).items() if last - 2 < k <= last}
                        self.assert_close(ours.values(key), expected, 1e-4)

    def test_under_infini_run(self) -> None:
        self.check_layouts(infini_run, LAYOUTS)

    @unittest.skipUnless(shutil.which("mpirun"), "no mpirun")
    def test_under_mpirun(self) -> None:
        self.check_layouts(mpirun, LAYOUTS[::-1])

    def test_two_nodes_of_two_processes_of_two_threads(self) -> None:
        serial = self.train()
        self.metrics.unlink()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            endpoint = f"--rdzv_endpoint=127.0.0.1:{probe.getsockname()[1]}"
        flags = TP2 | PP2 | dict(nthread_per_process=2, zero_stage=2)
        with self.started(infini_run(2, "--nnodes=2", "--node_rank=1", endpoint), flags) as second:
            self.assert_same(
                self.launch(infini_run(2, "--nnodes=2", "--node_rank=0", endpoint), flags), serial
            )
            self.assertEqual(second.wait(60), 0)

    def test_files_and_samples_are_those_of_one_process(self) -> None:
        hybrid = SP2 | PP2 | dict(nthread_per_process=8, zero_stage=3)
        self.training["tokenizer"] = self.write_tokenizer()

        def compare(name: str, weights: str, output: str, flags: Flags) -> Path:
            flags |= dict(
                optimizer="sgd", learning_rate=0.1, num_iteration=2, prompt="a", temperature=0, text_length=8
            )
            serial = self.train(**flags | {output: self.folder / name})
            ours = self.train(**flags | hybrid | {output: self.folder / "ours"})
            self.assert_same(ours, serial)
            self.assertEqual(ours.output.split("sample after")[1:], serial.output.split("sample after")[1:])
            expected, found = (tensors(self.folder / place / weights) for place in (name, "ours"))
            self.assertEqual(found.keys(), expected.keys())
            for key, values in expected.items():
                self.assertLess(max(abs(a - b) for a, b in zip(found[key], values, strict=True)), 1e-5, key)
            shutil.rmtree(self.folder / "ours")
            return self.folder / name

        for model in (self.gpt2, self.llama):
            name = model.parent.name
            base = compare(f"{name}-base", "model.safetensors", "export_hf", dict(model=model))
            lora = dict(model=base, lora_rank=2, lora_target_modules="all-linear,lm_head")
            adapters = compare(f"{name}-lora", "adapter_model.safetensors", "lora_save_path", lora)
            compare(
                f"{name}-merged", "model.safetensors", "export_hf", dict(model=base, lora_load_path=adapters)
            )

    def test_one_process_goes_on_from_many_and_many_from_one(self) -> None:
        serial = self.train(num_iteration=6)
        self.train(batch_size=8, num_iteration=2, save=self.root)
        again = dict(load=self.root, save=self.root)
        self.succeed(again | TP2 | dict(nthread_per_process=8, zero_stage=1, num_iteration=4))
        self.assertEqual(len(list((self.root / "step_00000004").glob("optimizer-*.safetensors"))), 8)
        self.assert_same(self.succeed(again | dict(num_iteration=6)), serial, after_step=4)

    def test_what_cannot_work_is_refused_with_the_reason(self) -> None:
        for flags, reason in [
            (TP2, "need a multiple of 2 ranks, but the job has 1"),
            (dict(nthread_per_process=3, tensor_parallel=3), "2 key and value heads"),
            (dict(nthread_per_process=3), "times the data-parallel ranks"),
            (SP2 | dict(nthread_per_process=2, sequence_length=1), "a multiple of --tensor_parallel"),
            (PP2 | dict(nthread_per_process=2, virtual_pipeline_parallel=3), "the model's 5 layers"),
            (dict(pipeline_schedule="2f2b"), "use gpipe, 1f1b or zero_bubble"),
            (dict(comm_timeout=0), "must be positive"),
        ]:
            self.assert_mistake(self.training | flags, reason)

    def test_memory_of_a_rank_falls_as_predicted(self) -> None:
        config = self.write(
            "large/config.json", json.dumps(SMALL_MODEL | dict(n_layer=12, n_embd=512, n_head=4))
        )
        weights = 12 * 12 * 512**2 / 2**20  # So that a byte for each is this many MiB.
        flags = dict(
            model=config, input_val_bin=None, sequence_length=4, total_batch_size=None, num_iteration=1
        )
        for layout, bytes_each in [
            (dict(zero_stage=0), 16),
            (dict(zero_stage=1), 8 + 8 / 4),
            (dict(zero_stage=2), 4 + 12 / 4),
            (dict(zero_stage=3), 16 / 4),
            (dict(tensor_parallel=4), 16 / 4),
            (dict(pipeline_parallel=4), 16 / 4),
        ]:
            peak = self.launch(infini_run(4), flags | layout).values("peak_memory_mb")[1]
            # The rest is the blocks in transit, and the allocator's segments of 32 MiB.
            self.assertTrue(0 <= peak - weights * bytes_each < 96, (layout, peak, weights * bytes_each))


class MishapTest(DistributedTestCase):
    LAYOUT = TP2 | dict(zero_stage=2)

    def wait_for(self, job: Any, path: Path) -> list[int]:
        """Returns the ranks."""
        while not path.exists():
            self.assertTrue(job.stdout.readline(), job.poll() is not None and job.stderr.read())
        return children(job.pid)

    def test_sigterm_to_one_rank_saves_one_step_on_all(self) -> None:
        flags = self.LAYOUT | dict(num_iteration=10**7, save=self.root)
        with self.started(infini_run(4), flags) as job:
            job.stdout.readline()
            os.kill(children(job.pid)[2], signal.SIGTERM)
            job.communicate(timeout=120)
        self.assertEqual(job.returncode, 143)
        last = read_metrics(self.metrics)[-1]["step"]
        self.assertEqual([path.name for path in self.root.glob("step_*")], [f"step_{last:08}"])
        ours = self.succeed(dict(load=self.root, num_iteration=last + 1))
        self.assert_same(ours, self.train(num_iteration=last + 1), after_step=last)

    def test_a_killed_rank_ends_the_job(self) -> None:
        with self.started(infini_run(4), self.LAYOUT | dict(num_iteration=10**7)) as job:
            job.stdout.readline()
            ranks = children(job.pid)
            os.kill(ranks[3], signal.SIGKILL)
            job.communicate(timeout=10)
        self.assertNotEqual(job.returncode, 0)
        self.assertEqual([pid for pid in ranks if Path(f"/proc/{pid}").exists()], [])

    def test_a_restarted_job_has_the_uninterrupted_losses(self) -> None:
        flags = self.LAYOUT | dict(num_iteration=24, save_interval=4, max_checkpoint_keep=0)
        whole = self.launch(infini_run(4), flags | dict(save=self.folder / "whole"))
        self.metrics.unlink()
        with self.started(infini_run(4, "--max_restarts=1"), flags | dict(save=self.root)) as job:
            os.kill(self.wait_for(job, self.root / "step_00000004")[1], signal.SIGKILL)
            _, log = job.communicate(timeout=600)
        self.assertEqual(job.returncode, 0, log)
        self.assertIn("resumed from", log)
        self.assertEqual(
            {x["step"]: x["loss"] for x in read_metrics(self.metrics) if "loss" in x}, whole.losses
        )

    def test_a_restart_does_not_take_over_another_runs_checkpoints(self) -> None:
        self.launch(infini_run(2), dict(save=self.root, num_iteration=1))
        with self.started(infini_run(2, "--max_restarts=1"), dict(save=self.root)) as job:
            _, log = job.communicate(timeout=600)
        self.assertEqual(job.returncode, 1)
        self.assertIn("did not resume from", log)
        self.assertEqual([path.name for path in self.root.glob("step_*")], ["step_00000001"])

    def test_a_save_that_fails_on_one_rank_costs_no_checkpoint(self) -> None:
        flags = dict(zero_stage=1, num_iteration=10**7, save=self.root, save_interval=1)
        with self.started(infini_run(2), flags | dict(metrics_file=None)) as job:
            self.wait_for(job, self.root / "step_00000001")
            second = next(
                pid
                for pid in children(job.pid)
                if b"\0RANK=1\0" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
            )
            resource.prlimit(second, resource.RLIMIT_FSIZE, (1000, 1000))
            _, log = job.communicate(timeout=120)
        self.assertEqual(job.returncode, 1)
        self.assertRegex(log.splitlines()[-1], "cannot save .*File too large")
        self.assertEqual([path.name for path in self.root.glob(".*")], [".infini_train_lock"])
        self.assertNotIn("passed over", self.succeed(dict(load=self.root, num_iteration=0)).log)

    def test_a_damaged_share_is_passed_over(self) -> None:
        serial = self.train()
        self.train(nthread_per_process=2, zero_stage=3, save=self.root, save_interval=2)
        (self.root / "step_00000004/optimizer-00001.safetensors").write_bytes(b"")
        ours = self.succeed(PP2 | dict(nthread_per_process=2, load=self.root, save=self.root))
        self.assertIn("passed over", ours.log)
        self.assert_same(ours, serial, after_step=2)


if __name__ == "__main__":
    unittest.main()
