"""A place that cannot be written, a full disk and too little memory give a clear error and lose nothing."""

import ctypes
import json
import os
import resource
import subprocess
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from program_support import GPT2, SMALL_MODEL, ProgramTestCase, command, has_gpu
from script_support import Flags, read_metrics

DEVICES = ["cpu", "cuda"] if has_gpu() else ["cpu"]
FOLDER_OUTPUTS = ["save", "export_hf", "lora_save_path", "tensorboard_dir"]
FILE_OUTPUTS = ["export_llmc", "metrics_file", "profile", "precision_check"]


def obey_permissions() -> None:
    """Takes from a child of root the right to write anywhere. Other users do not have it."""
    drop_from_bounding_set, override_permissions = 24, 1
    if os.getuid() == 0:
        assert ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0) == 0


def limit_files_to(size: int) -> Callable[[], None]:
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class ResourceTestCase(ProgramTestCase):
    def assert_fails(self, process: subprocess.CompletedProcess[str], *phrases: Any) -> None:
        self.assertEqual(process.returncode, 1, process.stderr)
        self.assertRegex(process.stderr, r"(^|\n)error: .*\n\Z")
        for phrase in phrases:
            self.assertIn(str(phrase), process.stderr.splitlines()[-1])

    def tokenize(self, output: str, **options: Any) -> subprocess.CompletedProcess[str]:
        text = self.write("text.txt", "some text " * 500)
        program = GPT2.with_name("infini_tokenize")
        return self.execute([str(program), f"--input={text}", f"--output={output}"], **options)


class UnwritableTest(ResourceTestCase):
    def test_every_output_is_tried_before_training(self) -> None:
        (self.folder / "locked").mkdir(mode=0o555)
        for place, reason in [("locked/out", "Permission denied"), ("tokens.bin/out", "cannot")]:
            for flag in FOLDER_OUTPUTS + FILE_OUTPUTS:
                with self.subTest(flag=flag, place=place):
                    flags = self.training | {"lora_rank": 2, flag: place}
                    process = self.attempt(flags, preexec_fn=obey_permissions)
                    self.assert_fails(process, Path(place).parent, reason)
                    self.assertEqual(process.stdout, "")
            self.assert_fails(self.tokenize(place, preexec_fn=obey_permissions), place, reason)

    def test_a_folder_that_exists(self) -> None:
        (self.folder / "locked").mkdir(mode=0o555)
        for flag in FOLDER_OUTPUTS:
            with self.subTest(flag=flag):
                flags = self.training | {"lora_rank": 2, flag: "locked"}
                process = self.attempt(flags, preexec_fn=obey_permissions)
                self.assert_fails(process, "locked", "Permission denied")
                self.assertEqual(process.stdout, "")


class FullDiskTest(ResourceTestCase):
    def test_what_was_written_before_stays_whole(self) -> None:
        for flag in ["export_hf", "lora_save_path", "export_llmc", "profile", "precision_check"]:
            with self.subTest(flag=flag):
                flags = self.training | {"lora_rank": 2, "num_iteration": 1, flag: flag}
                self.succeed(flags)
                before = contents(self.folder)
                process = self.attempt(flags | dict(seed=1), preexec_fn=limit_files_to(2000))
                self.assert_fails(process, flag, "File too large")
                self.assertTrue(contents(self.folder) == before)

    def test_an_earlier_token_file_stays_whole(self) -> None:
        self.assertEqual(self.tokenize("out.bin").returncode, 0)
        before = contents(self.folder)
        self.assert_fails(self.tokenize("out.bin", preexec_fn=limit_files_to(2000)), "out.bin", "too large")
        self.assertTrue(contents(self.folder) == before)

    def test_reports_that_fill_up_leave_a_run_that_resumes(self) -> None:
        whole = self.train(num_iteration=30)
        self.train(save="run")
        for flag in ("tensorboard_dir", "metrics_file"):
            flags = {"load": "run", "num_iteration": 30, flag: flag}
            self.assert_fails(self.attempt(flags, preexec_fn=limit_files_to(1000)), flag, "File too large")
            self.assertEqual(self.attempt(flags).returncode, 0)
        lines = read_metrics(self.folder / "metrics_file")  # Each is whole.
        self.assertGreater(len(lines), 20)
        self.assertEqual([x["loss"] for x in lines], [whole.losses[x["step"]] for x in lines])
        self.assert_fails(self.attempt(self.training | dict(metrics_file="/dev/full")), "No space left")

    def test_standard_output(self) -> None:
        generation = dict(model="tiny", num_iteration=0, text_length=2)
        with open("/dev/full", "w") as full:
            for flags in [
                self.training | dict(save="run", export_hf="hf"),
                generation | dict(prompt="a"),
                generation | dict(prompt_file=self.write("prompts.txt", "a\nb")),
            ]:
                self.assert_fails(self.attempt(flags, stdout=full), "standard output")
            self.assert_fails(self.tokenize("out.bin", stdout=full), "standard output")
            launcher = [str(GPT2.with_name("infini_run")), "--rdzv_endpoint=127.0.0.1:0", "echo", "text"]
            self.assert_fails(self.execute(launcher, stdout=full), "standard output")
        # A lost log costs no training.
        self.assertTrue((self.folder / "run/step_00000010").exists())
        self.assertTrue((self.folder / "hf/model.safetensors").exists())

    def test_a_closed_standard_output_sends_the_log_into_no_file(self) -> None:
        process = self.attempt(self.training | dict(metrics_file="m.jsonl"), preexec_fn=lambda: os.close(1))
        self.assert_fails(process, "standard output")
        self.assertEqual([row["step"] for row in read_metrics(self.folder / "m.jsonl")], list(range(1, 11)))

    def test_a_disk_without_room_is_found_before_training(self) -> None:
        (self.folder / "disk").mkdir()
        mount = 'mount -t tmpfs -o size=1m none disk && exec "$@"'
        on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
        if self.execute([*on_small_disk, "true"]).returncode != 0:
            self.skipTest("this user cannot mount a small disk of their own")
        for flag in ("save", "export_hf", "export_llmc"):
            flags = self.training | {"model": "tiny", flag: "disk/out"}
            process = self.execute(on_small_disk + command(flags))
            self.assert_fails(process, "MiB are free")
            self.assertEqual(process.stdout, "")


class MemoryTest(ResourceTestCase):
    """Each asks for a terabyte or more at once, and so takes nothing from others on the machine."""

    def assert_out_of_memory(self, flags: Flags, *advice: str) -> str:
        process = self.attempt(flags)
        self.assert_fails(process, flags["device"], "is out of memory", *advice)
        self.assertRegex(process.stderr, r"needed \d{4,}\.\d\d GiB more")
        return process.stdout

    def test_weights(self) -> None:
        huge = self.write(
            "huge.json", json.dumps(SMALL_MODEL | dict(vocab_size=2**24, n_embd=2**15, n_head=8))
        )
        for device in DEVICES:
            flags = self.training | dict(model=huge, device=device)
            self.assert_out_of_memory(flags, "needed 214", "for the weights alone", "--zero_stage")

    def test_a_batch_that_is_too_large_to_start_resume_or_validate_with(self) -> None:
        wide = self.write("wide.json", json.dumps(SMALL_MODEL | dict(n_layer=1, n_embd=2, n_inner=2**18)))
        large = dict(batch_size=2**16, total_batch_size=2**20)
        many = self.write_tokens("many.bin", [0] * (2**20 + 1))
        for device in DEVICES:
            flags = self.training | dict(model=wide, device=device, batch_size=1, num_iteration=2)
            again = dict(device=device, load=device, save=device, num_iteration=2)
            whole = self.succeed(flags)
            self.assert_out_of_memory(flags | again | large, "--batch_size", "--recompute")
            self.succeed(flags | again | dict(num_iteration=1))
            saved = contents(self.folder / device)
            self.assert_out_of_memory(again | large, "--batch_size")
            self.assert_out_of_memory(again | large | dict(num_iteration=0, input_val_bin=many), "--quantize")
            self.assertTrue(contents(self.folder / device) == saved)
            self.assertEqual(self.succeed(again).losses, {2: whole.losses[2]})

    def test_a_sample_that_is_too_large_lets_the_save_before_it_finish(self) -> None:
        config = dict(
            model_type="llama", vocab_size=259, hidden_size=8, intermediate_size=8, num_hidden_layers=1
        )
        config |= dict(num_attention_heads=32, head_dim=64, max_position_embeddings=2**18)
        self.succeed(
            dict(model=self.write("long.json", json.dumps(config)), num_iteration=0, export_hf="long")
        )
        for device in DEVICES:
            flags = self.training | dict(model="long", device=device, num_iteration=4)
            samples = dict(sample_every=2, num_beams=1024, text_length=2**17)
            self.assert_out_of_memory(flags | samples | dict(save=device, save_interval=2), "--num_beams")
            whole, resumed = self.succeed(flags), self.succeed(dict(load=device, device=device))
            self.assertEqual(resumed.losses, {step: whole.losses[step] for step in (3, 4)})


if __name__ == "__main__":
    unittest.main()
