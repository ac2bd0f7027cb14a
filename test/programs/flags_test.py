"""Each flag of gpt2 that the other scripts leave out does what --help says, and mistakes get one line."""

import json
import math
import re
import unittest
from pathlib import Path
from typing import Any

from program_support import SMALL_MODEL, ProgramTestCase, has_gpu
from script_support import read_metrics

STEP_LINE = (
    r"step {step:4}/10 \| train loss {loss:.6f} \| lr 1\.00e-02 \| norm \d+\.\d{{3}} \| \d+\.\d ms \| "
    r"\d+ tok/s \| MFU n/a \| peak \d+ MiB \| \d+:\d\d:\d\d left$"
)


class OutputTest(ProgramTestCase):
    def test_help_lists_the_flags_that_the_manual_does(self) -> None:
        process = self.attempt(dict(help="true"))
        self.assertEqual(process.returncode, 0)
        manual = "".join(page.read_text() for page in Path(__file__).resolve().parents[2].glob("docs/*.md"))
        flags = re.findall(r"^  --(\w+)=.*\n      \S", process.stdout, re.MULTILINE)
        self.assertIn("learning_rate", flags)
        self.assertEqual([flag for flag in flags if f"`{flag}`" not in manual], [])

    def test_the_step_log_and_the_metrics_file(self) -> None:
        run = self.train()
        self.assertEqual(list(run.losses), list(range(1, 11)))
        for text, line in zip(run.output.splitlines(), run.metrics, strict=True):
            self.assertEqual(
                list(line), ["step", "loss", "grad_norm", "lr", "step_ms", "tokens_per_s", "peak_memory_mb"]
            )
            self.assertAlmostEqual(float(text.split()[5]), line["loss"], delta=1e-6)
            self.assertRegex(text, STEP_LINE.format(step=line["step"], loss=float(text.split()[5])))
            self.assertAlmostEqual(line["tokens_per_s"] * line["step_ms"] / 1000, 64, delta=2)
        self.assertAlmostEqual(run.losses[1], math.log(259), delta=0.1)

        self.attempt(self.training | dict(metrics_file="metrics.jsonl"))
        self.assertEqual(len(read_metrics(self.folder / "metrics.jsonl")), 20, "the file was not appended to")

    def test_the_profile(self) -> None:
        run = self.train(profile="trace.json")
        self.assertEqual(run.losses, self.train().losses)
        self.assertRegex(run.output, r"\nmatmul 64x\d+x\d+ .* TFLOP/s\n")
        self.assertRegex(run.output, r"\n\*\.mlp backward +\d")
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        self.assertEqual(sum(event["name"] == "plan_step" for event in events), 3)
        self.assertIn("0.attention.qkv", [event["name"] for event in events if event["tid"] == 0])

    def test_validation(self) -> None:
        run = self.train(input_val_bin=self.tokens, val_loss_every=4)
        self.assertEqual(list(run.values("val_loss")), [4, 8, 10])
        self.assertEqual(list(run.metrics[-1]), ["step", "val_loss"])
        self.assertRegex(run.output, r"\nval loss \d\.\d{6} after step 4\n")
        self.assertEqual(run.losses, self.train().losses)

        # A step that learns nothing has the loss that validation gives its batch.
        batches = self.train(learning_rate=0, shuffle="false").losses
        for limit, expected in [(1, [1]), (2, [1, 2]), (0, [1, 2, 3]), (9, [1, 2, 3])]:
            run = self.train(num_iteration=0, input_val_bin=self.tokens, val_max_steps=limit)
            self.assert_close(
                run.values("val_loss"), {0: sum(map(batches.get, expected)) / len(expected)}, 1e-5
            )


class DataTest(ProgramTestCase):
    def batch_losses(self, **flags: Any) -> list[float]:
        """Without learning, a loss identifies its batch."""
        return list(self.train(learning_rate=0, num_iteration=6, **flags).losses.values())

    def test_order(self) -> None:
        ordered, shuffled = self.batch_losses(shuffle="false"), self.batch_losses()
        self.assertEqual(ordered[:3], ordered[3:])
        self.assertEqual(len(set(ordered[:3] + shuffled)), 9)
        for one_pass in (shuffled[:3], shuffled[3:]):
            self.assertAlmostEqual(sum(one_pass), sum(ordered[:3]), delta=1e-5)
        self.assertEqual(self.batch_losses(overfit_single_batch="true"), shuffled[:1] * 6)

    def test_the_seed_sets_the_weights_and_the_order(self) -> None:
        self.assertNotEqual(
            self.batch_losses(shuffle="false", seed=1), self.batch_losses(shuffle="false", seed=2)
        )
        self.train(export_hf="fixed")
        self.assertNotEqual(
            self.batch_losses(model="fixed", seed=1), self.batch_losses(model="fixed", seed=2)
        )

    def test_shards_text_and_token_files_give_the_same_sequences(self) -> None:
        self.write_tokens("shard_0.bin", self.ids[:81])
        self.write_tokens("shard_1.bin", self.ids[80:])
        self.assertEqual(self.train(input_bin="shard_*.bin").losses, self.train().losses)
        text = self.write("text.txt", "the" * 200)
        for tokenizer, ids in [(None, [*b"the" * 200, 256]), (self.write_tokenizer(), [257] * 200 + [258])]:
            tokens = self.write_tokens("text.bin", ids)
            ours = self.train(input_bin=None, input=text, input_val=text, tokenizer=tokenizer)
            theirs = self.train(input_bin=tokens, input_val_bin=tokens)
            self.assertEqual(
                (ours.losses, ours.values("val_loss")), (theirs.losses, theirs.values("val_loss"))
            )

    def test_micro_batches_do_not_change_a_step(self) -> None:
        self.assert_close(
            self.train(batch_size=2, total_batch_size=96).losses, self.train(batch_size=6).losses, 1e-4
        )


class StepTest(ProgramTestCase):
    def test_schedules(self) -> None:
        falling = [step / 8 for step in range(1, 9)]
        for name, heights in [
            ("constant", [1.0] * 8),
            ("linear", [1 - x for x in falling]),
            ("cosine", [(1 + math.cos(math.pi * x)) / 2 for x in falling]),
            ("wsd", [1] * 6 + [0.5, 0]),
        ]:
            run = self.train(lr_schedule=name, warmup_iterations=2, final_lr_fraction=0.2)
            rates = [0.005, 0.01] + [0.002 + 0.008 * height for height in heights]
            self.assert_close(run.values("lr"), dict(enumerate(rates, 1)), 1e-9)
            self.assertEqual(run.losses[2], self.train(learning_rate=0.005, num_iteration=2).losses[2])

    def test_betas_act_from_the_second_update(self) -> None:
        usual = self.train().losses
        for flag in ("beta1", "beta2"):
            losses = self.train(**{flag: 0.3}).losses
            self.assertAlmostEqual(losses[2], usual[2], delta=1e-5)
            self.assertGreater(abs(losses[10] - usual[10]), 1e-3)

    def test_recomputation_saves_memory_and_changes_no_bit(self) -> None:
        deep = self.write("deep.json", json.dumps(SMALL_MODEL | {"n_layer": 12}))
        runs = [
            self.train(model=deep, batch_size=256, num_iteration=2, recompute=kind)
            for kind in ("none", "selective", "full")
        ]
        self.assertEqual([run.losses for run in runs], [runs[0].losses] * 3)
        none, selective, full = (run.values("peak_memory_mb")[2] for run in runs)
        self.assertTrue(none > selective > full, (none, selective, full))

    def test_dtypes(self) -> None:
        exact = self.train(learning_rate=0).losses
        for dtype in ("bfloat16", "float16"):
            run = self.train(learning_rate=0, dtype=dtype)
            self.assertIn(dtype, run.log)
            self.assertNotEqual(run.losses, exact)
            self.assert_close(run.losses, exact, 0.02)
        self.assertRegex(
            self.train(device="auto", dtype="auto").log, r"device: (cpu|cuda:0) .*, (float32|bfloat16)\n"
        )

    def test_threads_change_only_rounding(self) -> None:
        flags = self.training | dict(model="tiny", learning_rate=1e-3, batch_size=12, num_iteration=4)
        one, three = (self.succeed(flags, threads=threads).losses for threads in (1, 3))
        self.assert_close(three, one, 1e-4)
        for threads in (1, 3):
            self.succeed(dict(model="tiny", num_iteration=0, export_llmc=f"{threads}.bin"), threads=threads)
        self.assertTrue((self.folder / "1.bin").read_bytes() == (self.folder / "3.bin").read_bytes())

    def test_a_diverging_run_is_an_error(self) -> None:
        process = self.attempt(
            self.training | dict(learning_rate=1e30, export_hf="hf", metrics_file="m.jsonl")
        )
        self.assertEqual(process.returncode, 1)
        self.assertRegex(
            process.stderr.splitlines()[-1], "^error: training has diverged.*lower learning rate"
        )
        self.assertIn("not finite: update skipped", process.stdout)
        self.assertIsNone(read_metrics(self.folder / "m.jsonl")[-1]["loss"])
        self.assertFalse((self.folder / "hf").exists())


class SamplingTest(ProgramTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.training |= dict(input_bin=None, input=self.write("text.txt", "abcdefgh" * 100))

    def test_the_continuation_alone(self) -> None:
        self.train(num_iteration=60, export_hf="learned")
        flags = dict(model="learned", num_iteration=0, prompt="abc", text_length=7, input_val="text.txt")

        def sample(**changes: Any) -> str:
            return self.succeed(flags | changes).output

        self.assertEqual(sample(temperature=0), "defghab\n")
        self.assertEqual(sample(temperature=0, text_length=2), "de\n")
        self.assertEqual(sample(temperature=50, top_k=1), "defghab\n")
        self.assertEqual(sample(temperature=50, seed=1), sample(temperature=50, seed=1))
        self.assertNotEqual(sample(temperature=50, seed=1), sample(temperature=50, seed=2))

    def test_samples_during_training(self) -> None:
        for flag in ("sample_every", "freq_generate_txt"):
            run = self.train(prompt="abc", **{flag: 4})
            self.assertEqual(re.findall(r"sample after step (\d+):\nabc", run.output), ["4", "8", "10"])
            self.assertEqual(run.losses, self.train().losses)
        self.assertNotIn("sample", self.train(sample_every=4, text_length=0).output)

    def test_an_llmc_tokenizer_decodes(self) -> None:
        flags = dict(input=None, input_bin=self.tokens, sample_every=10, text_length=3, temperature=0)
        ids = self.train(**flags).output.splitlines()[-1].split()
        text = self.train(**flags, tokenizer_bin=self.write_llmc_tokenizer()).output.splitlines()[-1]
        self.assertEqual(text, "<{}><{}><{}>".format(*ids))


class MistakeTest(ProgramTestCase):
    def test_bad_token_files(self) -> None:
        for path, phrase in [
            ("absent.bin", "no such file"),
            (self.write("cut.bin", self.tokens.read_bytes()[:-10]), "truncated"),
            (self.write("header.bin", self.tokens.read_bytes()[:100]), "truncated"),
            (self.write("empty.bin", b""), "too short"),
            (self.write_tokens("short.bin", [1] * 16), "too short"),
            (self.write_tokens("large.bin", [1] * 30 + [259]), "outside the model's vocabulary"),
            (self.config.parent, "folder"),
        ]:
            for flag in ("input_bin", "input_val_bin"):
                self.assert_mistake(self.training | {flag: path}, path, phrase)

    def test_bad_values(self) -> None:
        for flags, phrase in [
            (dict(no_such_flag=1), "no_such_flag"),
            (dict(batch_size="four"), "batch_size"),
            (dict(batch_size=0), "--batch_size"),
            (dict(sequence_length=65), "context of 64"),
            (dict(total_batch_size=100), "not a multiple"),
            (dict(num_iteration=-1), "--num_iteration"),
            (dict(max_checkpoint_keep=-1, save="run"), "--max_checkpoint_keep"),
            (dict(learning_rate="nan"), "learning rate"),
            (dict(beta2=1), "beta2"),
            (dict(weight_decay=-1), "weight decay"),
            (dict(grad_clip=-1), "clip"),
            (dict(final_lr_fraction=2), "--final_lr_fraction"),
            (dict(optimizer="lion"), "lion"),
            (dict(lr_schedule="step"), "schedule"),
            (dict(dtype="int8"), "--dtype"),
            (dict(dtype="float8"), "needs a GPU"),
            (dict(device="tpu"), "tpu"),
            (dict(recompute="some"), "some"),
            (dict(model="gpt5"), "presets"),
            (dict(input_bin=None), "needs --input"),
            (dict(input=self.config), "not both"),
            (dict(val_loss_every=2), "--input_val"),
            (dict(tokenizer="absent"), "absent"),
            (dict(sample_every=2, temperature=-1), "temperature"),
            (dict(prompt="a"), "--tokenizer"),
            (dict(prompt="a" * 65, tokenizer=self.write_tokenizer()), "context of 64"),
            (dict(chat="true", sample_every=1), "--prompt"),
            (dict(chat="true", prompt="a", tokenizer=self.write_tokenizer()), "chat template"),
        ]:
            self.assert_mistake(self.training | flags, phrase)

    def test_a_gpu_that_is_not_there(self) -> None:
        self.assert_mistake(self.training | dict(device="cuda:99" if has_gpu() else "cuda"), "cuda")


if __name__ == "__main__":
    unittest.main()
