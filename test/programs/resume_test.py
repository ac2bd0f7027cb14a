"""An interrupted run goes on as if nothing had happened, and no mishap costs a checkpoint."""

import contextlib
import json
import random
import resource
import shutil
import signal
import subprocess
import time
import unittest
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from program_support import SMALL_MODEL, ProgramTestCase, Run, command, environment, has_gpu
from script_support import Flags, read_metrics

DEVICES = ["cpu", "cuda"] if has_gpu() else ["cpu"]
# No test waits for its end, so however busy the machine is, a signal finds it running.
ENDLESS: Flags = dict(num_iteration=10**7, lr_schedule="cosine", warmup_iterations=1000, weight_decay=0.1)


def outcomes(metrics: list[dict[str, Any]]) -> list[tuple[Any, ...]]:
    """Nine digits tell any two floats apart."""
    return [
        tuple(line.get(key) for key in ("step", "loss", "grad_norm", "lr", "val_loss")) for line in metrics
    ]


def wait_for_steps(process: Any, count: int) -> None:
    for _ in range(count):
        assert process.stdout.readline().startswith("step"), process.stderr.read()


def manifest(checkpoint: Path) -> dict[str, Any]:
    return json.loads((checkpoint / "checkpoint.json").read_text())


class ResumeTestCase(ProgramTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.root = self.folder / "run"
        self.again: Flags = dict(load=self.root, save=self.root)

    def step(self, number: int, root: Path | None = None) -> Path:
        return (root or self.root) / f"step_{number:08}"

    def assert_holds(self, *steps: int) -> None:
        entries = {path for path in self.root.iterdir() if path.name != ".infini_train_lock"}
        self.assertEqual(entries, set(map(self.step, steps)))

    @contextlib.contextmanager
    def running(self, flags: Flags) -> Iterator[Any]:
        """Ends with SIGKILL."""
        pipes: dict[str, Any] = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        with subprocess.Popen(
            command(self.training | ENDLESS | flags), env=environment(), **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def check_exact_resume(self, flags: Flags, *steps: int) -> Run:
        """From each of these steps of ten, --load alone gives the same metrics and the same last files."""
        shutil.rmtree(self.root, ignore_errors=True)
        flags = dict(lr_schedule="cosine", warmup_iterations=2, weight_decay=0.1, seed=5) | flags
        whole = self.train(**flags, save=self.root, save_interval=1, max_checkpoint_keep=0)
        for step in steps:
            fork = self.folder / "fork"
            resumed = self.succeed(dict(load=self.step(step), save=fork, device=flags.get("device", "cpu")))
            self.assertEqual(outcomes(resumed.metrics), [x for x in outcomes(whole.metrics) if x[0] > step])
            self.assertEqual(manifest(self.step(10, fork))["files"], manifest(self.step(10))["files"])
            shutil.rmtree(fork)
        return whole


class InterruptionTest(ResumeTestCase):
    def kill_at_random(self, flags: Flags, rng: random.Random) -> bool:
        """While it starts, trains or saves. Returns whether it was caught changing a checkpoint."""
        partial = self.root / ".infini_train_partial"
        steps = rng.randrange(7)
        with self.running(flags) as process:
            wait_for_steps(process, steps)
            if steps > 0 and rng.random() < 0.5:
                # The bound is for a run that is blocked on its full pipe.
                any(partial.exists() for _ in range(20_000))
            else:
                time.sleep(rng.uniform(0, 0.005 if steps > 0 else 0.05))
        self.assertEqual(process.returncode, -signal.SIGKILL)
        return steps > 0 and partial.exists()

    def test_fifty_kills_change_no_bit(self) -> None:
        for device in DEVICES:
            with self.subTest(device=device):
                shutil.rmtree(self.root, ignore_errors=True)
                metrics = self.write("killed.jsonl", "")
                flags = dict(device=device, metrics_file=metrics)
                saving = self.again | dict(save_interval=1, max_checkpoint_keep=1)
                rng, seen, in_saves = random.Random(1), set(), 0
                for _ in range(50):
                    in_saves += self.kill_at_random(flags | saving, rng)
                    seen.update(outcomes(read_metrics(metrics)))
                    metrics.write_text("")
                last = max(step for step, *_ in seen)
                with self.running(flags) as process:
                    wait_for_steps(process, last + 1)
                print(f"{device}: {in_saves} of 50 kills were inside a save, over {last} steps")
                self.assertEqual(seen, set(outcomes(read_metrics(metrics)[:last])))
                self.assertGreater(last, 40, "the runs did not build on each other")
                self.assertGreaterEqual(in_saves, 3)

    def test_stop_signals_save_the_step(self) -> None:
        metrics = self.folder / "stopped.jsonl"
        for number in (signal.SIGTERM, signal.SIGINT):
            with self.running(
                self.again | dict(metrics_file=metrics, export_hf=self.folder / "hf")
            ) as process:
                wait_for_steps(process, 2)
                process.send_signal(number)
                process.stdout.close()  # As when Ctrl-C ends the whole pipeline.
                while process.poll() is None:
                    process.send_signal(number)
            self.assertEqual(process.returncode, 128 + number)
            self.assertEqual(max(self.root.glob("step_*")), self.step(read_metrics(metrics)[-1]["step"]))
        self.assertFalse((self.folder / "hf").exists(), "an unfinished model was exported")
        steps = [line["step"] for line in read_metrics(metrics)]
        self.assertEqual(steps, list(range(1, len(steps) + 1)))

    def test_a_full_disk_leaves_the_earlier_checkpoint(self) -> None:
        whole = self.train()
        self.train(**self.again, num_iteration=4, max_checkpoint_keep=1)
        limit = (self.step(4) / "model.safetensors").stat().st_size + 1000
        for flags in (dict(num_iteration=10), dict(num_iteration=10**7, save_interval=1)):
            process = self.attempt(
                self.again | flags,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            )
            self.assertEqual(process.returncode, 1)
            self.assertRegex(process.stderr.splitlines()[-1], "error: cannot save .*File too large")
            self.assert_holds(4)
        self.assertEqual(self.succeed(self.again | dict(num_iteration=10)).losses[10], whole.losses[10])
        self.assert_holds(10)

    def test_damage(self) -> None:
        whole = self.train(save=self.root, save_interval=4)
        with open(self.step(10) / "optimizer.safetensors", "r+b") as file:
            file.seek(-100, 2)
            file.write(b"oops")
        self.assert_mistake(dict(load=self.step(10)), "damaged", "optimizer.safetensors")
        self.assert_mistake(self.training | dict(model=self.root), "damaged", "name an earlier one")
        resumed = self.succeed(self.again)
        self.assertRegex(resumed.log, "passed over.*step_00000010 is damaged")
        self.assertEqual(resumed.losses, {step: whole.losses[step] for step in (9, 10)})
        self.assertTrue((self.root / "step_00000010.damaged/model.safetensors").exists())

    def test_a_diverging_run_keeps_its_last_good_checkpoint(self) -> None:
        self.train(save=self.root, num_iteration=2)
        process = self.attempt(self.again | dict(num_iteration=20, learning_rate=1e30, save_interval=2))
        self.assertIn("diverged", process.stderr)
        self.assert_holds(2)


class ExactnessTest(ResumeTestCase):
    def test_in_mid_pass_and_at_the_end_of_a_pass(self) -> None:
        for flags in [
            dict(input_val_bin=self.tokens, val_loss_every=4, val_max_steps=1),
            dict(shuffle="false", batch_size=2, total_batch_size=64, optimizer="sgd", grad_clip=0.3),
            dict(overfit_single_batch="true", optimizer="adam", beta1=0.8, beta2=0.7, final_lr_fraction=0.5),
        ]:
            self.check_exact_resume(flags, 1, 3, 4, 6)

    def test_16_bits(self) -> None:
        for device in DEVICES:
            self.check_exact_resume(dict(device=device, dtype="bfloat16"), 4)
            # So few tokens overflow at the first loss scales, and the resumed run must not try those again.
            whole = self.check_exact_resume(
                dict(device=device, dtype="float16", batch_size=1, sequence_length=2), 7
            )
            self.assertIn(1, whole.values("skipped"))

    def test_lora_on_packed_rows(self) -> None:
        rows = (json.dumps({"prompt": f"the {n} and {n}:", "completion": f" {2 * n}"}) for n in range(40))
        self.train(export_hf="base", tokenizer=self.write_tokenizer())
        flags = dict(model="base", input_bin=None, input=self.write("rows.jsonl", "\n".join(rows)))
        flags |= dict(sequence_length=40, lora_rank=2, lora_alpha=3, lora_target_modules="c_attn,lm_head")
        for device in DEVICES:
            self.check_exact_resume(flags | dict(device=device, dtype="bfloat16"), 4)
        size = sum(file["bytes"] for file in manifest(self.step(4))["files"].values())
        self.assertLess(size, (self.folder / "base/model.safetensors").stat().st_size / 2)

    def test_lora_on_fresh_weights_keeps_them_under_another_seed(self) -> None:
        whole = self.check_exact_resume(dict(lora_rank=2, shuffle="false"), 4)
        self.assertEqual(self.succeed(dict(load=self.step(4), seed=6)).losses[10], whole.losses[10])

    def test_another_device_and_dtype(self) -> None:
        whole = self.train(save=self.root, save_interval=5, dtype="float16", device=DEVICES[-1])
        for dtype in ("float32", "bfloat16"):
            resumed = self.succeed(dict(load=self.step(5), dtype=dtype))
            self.assert_close(resumed.losses, {step: whole.losses[step] for step in range(6, 11)}, 0.05)


class LoadingTest(ResumeTestCase):
    def test_one_command_runs_until_it_is_done(self) -> None:
        flags = self.again | dict(save_interval=3, max_checkpoint_keep=2)
        self.assertIn("starting fresh", self.train(**flags).log)
        self.assert_holds(9, 10)
        finished = self.train(**flags, export_hf="hf")
        self.assertEqual(finished.losses, {})
        self.assertTrue((self.folder / "hf/config.json").exists())
        longer = self.succeed(self.again | dict(num_iteration=13))
        self.assertIn("--num_iteration is now '13', and was '10'", longer.log)
        self.assert_holds(12, 13)

    def test_relative_paths_and_the_chat_date_are_kept(self) -> None:
        self.train(save=self.root, input_bin="tokens.bin", num_iteration=1)
        path = self.step(1) / "checkpoint.json"
        rest = (
            path.read_text()
            .split("\n", 1)[1]
            .replace(manifest(self.step(1))["data"]["chat_date"], "01 Jan 2020")
        )
        path.write_text(f'{{"crc32": {zlib.crc32(rest.encode())},\n{rest}')
        self.succeed(self.again | dict(num_iteration=2), cwd=self.root)
        self.assertEqual(manifest(self.step(2))["data"]["chat_date"], "01 Jan 2020")

    def test_a_checkpoint_opens_alone(self) -> None:
        text = self.write("inputs/text.txt", "the cat sat on the mat. " * 20)
        flags = dict(input_val=text, prompt="the", temperature=0, text_length=30)
        trained = self.train(
            **flags,
            model="tiny",
            input_bin=None,
            input=text,
            tokenizer=self.write_tokenizer(),
            save=self.root,
            export_hf="first",
        )
        moved = self.step(10).rename(self.folder / "moved")
        flags["input_val"] = text.rename(self.folder / "text.txt")
        shutil.rmtree(self.folder / "words")
        alone = self.succeed(flags | dict(load=moved, num_iteration=0, export_hf="second"))
        self.assertEqual(alone.values("val_loss"), trained.values("val_loss"))
        self.assertEqual(trained.output.split("sample after step 10:\nthe")[1], alone.output)
        for name in ("model.safetensors", "config.json", "tokenizer.json"):
            self.assertEqual(*((self.folder / export / name).read_bytes() for export in ("first", "second")))

    def test_an_llmc_tokenizer_goes_along(self) -> None:
        self.train(save=self.root, tokenizer_bin=self.write_llmc_tokenizer())
        (self.folder / "words.bin").unlink()
        self.assertRegex(
            self.succeed(dict(load=self.root, num_iteration=0, sample_every=1)).output, r"^(<\d+>)+\n$"
        )
        self.assert_mistake(dict(load=self.root, num_iteration=0, prompt="the"), "only decodes")

    def test_an_export_gets_the_tokenizer_of_a_checkpoint_that_is_due_for_pruning(self) -> None:
        self.train(save=self.root, tokenizer=self.write_tokenizer(), num_iteration=2)
        self.succeed(
            self.again | dict(num_iteration=6, save_interval=1, max_checkpoint_keep=1, export_hf="hf")
        )
        self.assertTrue((self.folder / "hf/tokenizer.json").exists())
        self.assert_holds(6)

    def test_what_does_not_fit_starts_fresh(self) -> None:
        self.train(save=self.root, num_iteration=4, shuffle="false", save_optimizer_state="false")
        self.assertFalse((self.step(4) / "optimizer.safetensors").exists())
        other = self.write_tokens("other.bin", self.ids[::-1])
        resumed = self.succeed(dict(load=self.root, num_iteration=7, input_bin=other))
        self.assertRegex(resumed.log, "no optimizer state.*starts fresh\n.*starts from its beginning")
        # Which leaves only the weights, as in a new run.
        new = self.train(model=self.step(4), num_iteration=3, shuffle="false", input_bin=other, save="new")
        self.assertEqual({step + 4: loss for step, loss in new.losses.items()}, resumed.losses)
        self.assertIn("of another kind", self.succeed(dict(load="new", num_iteration=4, optimizer="sgd")).log)

    def test_a_base_model_that_moved_or_changed(self) -> None:
        self.train(export_hf="base", export_llmc="base.bin", save="whole")
        self.train(model="base", export_hf="tuned", num_iteration=1, learning_rate=1e-4)
        for base in (
            dict(model=None, llmc_filepath="base.bin"),
            dict(model="whole/step_00000010"),
            dict(model="base"),
        ):
            whole = self.check_exact_resume(base | dict(lora_rank=2), 4)
        (self.folder / "base").rename(self.folder / "moved")
        self.assert_mistake(dict(load=self.step(4)), "base model", "--model")
        self.assert_mistake(dict(load=self.step(4), model="tuned"), "another base model")
        self.assert_mistake(dict(load=self.step(4), model="moved", lora_rank=3), "has rank 2")
        self.assertEqual(
            self.succeed(dict(load=self.step(4), model="moved", save="on")).losses[10], whole.losses[10]
        )

        # The adapters, however they are passed on, are one model.
        evaluation = dict(num_iteration=0, input_val_bin=self.tokens, sequence_length=16, dtype="float32")
        expected = self.succeed(evaluation | dict(load="on", lora_save_path="peft")).values("val_loss")[10]
        for flags in (dict(model="on"), dict(model="moved", lora_load_path="peft")):
            self.assertEqual(self.succeed(evaluation | flags).values("val_loss"), {0: expected})

    def test_another_run_s_checkpoints_are_safe(self) -> None:
        self.train(save=self.root, save_interval=5)
        self.train(save="other", seed=1)
        for flags in ({}, dict(load="other"), dict(model=self.step(10))):
            self.assert_mistake(self.training | flags | dict(save=self.root), "did not resume from")
        self.assert_mistake(dict(load=self.step(5), save=self.root), "step_00000010 is newer")
        self.assert_holds(5, 10)
        with self.running(self.again) as process:
            wait_for_steps(process, 1)
            self.assert_mistake(self.again, "another run is saving there")

    def test_mistakes(self) -> None:
        self.train(save=self.root)
        wider = self.write("wider.json", json.dumps(SMALL_MODEL | {"n_embd": 26}))
        for flags, phrase in [
            (self.training | dict(load="absent"), "no checkpoint in absent"),
            (self.training | dict(load="absent", save="absent", num_iteration=0), "no checkpoint in absent"),
            (self.training | dict(save=self.tokens / "run"), "cannot save into"),
            (self.training | dict(save_interval=2), "needs --save"),
            (dict(load=self.root, model=wider), "another configuration"),
            (dict(load=self.root, num_iteration=11, batch_size=8), "the checkpoint's 64 is not a multiple"),
            (dict(load=self.root, lora_rank=2), "has no adapters"),
            (dict(load=self.root, num_iteration=5), "the step to end at"),
            (dict(load=self.root, num_iteration=0, prompt="the"), "needs the --tokenizer"),
            (dict(load=self.root, export_hf=self.step(10)), "will not export"),
        ]:
            self.assert_mistake(flags, phrase)


if __name__ == "__main__":
    unittest.main()
