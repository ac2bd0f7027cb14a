"""--dropout, which applies the rates of a model's config.json."""

import json
import unittest

from program_support import SMALL_MODEL, ProgramTestCase, has_gpu

NONE = dict(embd_pdrop=0, attn_pdrop=0, resid_pdrop=0)
LLAMA = dict(
    model_type="llama",
    vocab_size=259,
    hidden_size=32,
    intermediate_size=16,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.3,
)


class DropoutTest(ProgramTestCase):
    def setUp(self):
        super().setUp()
        self.training |= dict(num_iteration=5, device="cuda" if has_gpu() else "cpu")

    def model(self, base=SMALL_MODEL | NONE, **rates):
        return self.write("rates/config.json", json.dumps(base | rates))

    def test_each_rate_applies_only_when_asked_for_and_only_to_training(self):
        self.training |= dict(input_val_bin=self.tokens, learning_rate=0, overfit_single_batch=True)
        plain = self.train()
        for key in NONE:
            self.assertEqual(self.train(model=self.model(**{key: 0.5})).losses, plain.losses)
            dropped = self.train(model=self.model(**{key: 0.5}), dropout=True)
            self.assertEqual(len({plain.losses[1], *dropped.losses.values()}), 6, key)
            self.assertEqual(dropped.values("val_loss"), plain.values("val_loss"))
        self.assert_mistake(self.training | dict(model=self.model(), dropout=True), "all 0")
        self.assert_mistake(self.training | dict(model=self.model(attn_pdrop=2)), "attn_pdrop")

    def test_attention_that_drops_nothing_is_the_fused_kernels(self):
        rows = "".join(json.dumps({"text": "abcdefg"[: 2 + i % 5]}) + "\n" for i in range(60))
        packed = dict(input=self.write("rows.jsonl", rows), input_bin=None)
        self.training |= packed | dict(model=self.model(LLAMA, attention_dropout=1e-12))
        self.assert_close(self.train(dropout=True).losses, self.train().losses, 1e-4)

    def test_masks_repeat_under_recomputation_and_resume(self):
        self.training |= dict(model=self.model(SMALL_MODEL, resid_pdrop=0.3), total_batch_size=128)
        whole = self.train(dropout=True).losses
        self.assertEqual(self.train(dropout=True, cuda_graph=False).losses, whole)
        self.assert_close(self.train(dropout=True, recompute="full").losses, whole, 1e-5)
        self.train(dropout=True, num_iteration=2, save="run")
        self.assertEqual(self.train(model=None, load="run").losses, {step: whole[step] for step in (3, 4, 5)})

    def test_masks_do_not_depend_on_how_a_step_is_divided(self):
        self.training |= dict(model=self.model(SMALL_MODEL), dropout=True, device="cpu")
        divided = self.train(nthread_per_process=4, pipeline_parallel=2, batch_size=1, total_batch_size=64)
        self.assert_close(divided.losses, self.train().losses, 1e-4)
        refused = self.attempt(self.training | dict(nthread_per_process=2, tensor_parallel=2))
        self.assertEqual(refused.returncode, 1)
        self.assertIn("dropout does not go with tensor parallelism", refused.stderr)


if __name__ == "__main__":
    unittest.main()
