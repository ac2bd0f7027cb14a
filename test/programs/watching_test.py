"""--tensorboard_dir, as TensorBoard reads it, and --precision_check."""

import importlib.util
import unittest

from program_support import ProgramTestCase, has_gpu


@unittest.skipUnless(importlib.util.find_spec("tensorboard"), "no TensorBoard")
class TensorBoardTest(ProgramTestCase):
    def scalars(self, tag: str) -> list[tuple[int, float]]:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        return [
            (event.step, event.value)
            for event in EventAccumulator(f"{self.folder}/a/b").Reload().Scalars(tag)
        ]

    def test_it_reads_the_metrics_and_a_resumed_run_replaces_the_steps_it_repeats(self) -> None:
        self.training |= dict(tensorboard_dir="a/b", input_val_bin=self.tokens, num_iteration=130)
        head = self.train(num_iteration=2, save="run")
        self.train(load="run", learning_rate=0.1, num_iteration=5)
        tail = self.train(load="run")
        for tag, key in (("train/loss", "loss"), ("train/grad_norm", "grad_norm"), ("val/loss", "val_loss")):
            expected = head.values(key) | tail.values(key)
            self.assertEqual([step for step, _ in self.scalars(tag)], list(expected))
            self.assert_close(dict(self.scalars(tag)), expected, 1e-5)

    def test_a_file_in_its_place(self) -> None:
        self.assert_mistake(self.training | dict(tensorboard_dir=self.tokens), "TensorBoard folder")


class PrecisionTest(ProgramTestCase):
    def compare(self, **changes: object) -> str:
        return self.train(
            precision_check="ours", precision_reference="theirs", num_iteration=1, **changes
        ).log

    def test_it_changes_nothing_and_other_precisions_agree(self) -> None:
        self.assertEqual(self.train(precision_check="theirs").losses, self.train().losses)
        self.assertRegex(self.compare(), r"all \d\d+ tensors agree within 0.001; .*, by 0\n")
        self.assertRegex(self.compare(dtype="bfloat16"), r"all \d\d+ tensors agree within 0.05")
        self.assertRegex(self.compare(dtype="float16"), r"all \d\d+ tensors agree within 0.05")
        if has_gpu():
            self.assertRegex(self.compare(device="cuda"), r"all \d\d+ tensors agree within 0.001")

    def test_ranks_that_share_a_model(self) -> None:
        self.training |= dict(nthread_per_process=4, pipeline_parallel=2, zero_stage=1)
        self.train(precision_check="theirs", num_iteration=1)
        self.assertRegex(self.compare(), r"all \d\d+ tensors agree")

    def test_it_names_the_first_difference(self) -> None:
        self.train(precision_check="theirs", num_iteration=1)
        epsilon = self.write(
            "other/config.json", self.config.read_text()[:-1] + ', "layer_norm_epsilon": 0.01}'
        )
        self.assertRegex(
            self.compare(model=epsilon), r"to differ by more than 0.001 is \S*0\.\S*: \w*norm, output"
        )

    def test_it_names_the_first_value_that_is_not_finite(self) -> None:
        log = self.attempt(
            self.training | dict(precision_check="ours", learning_rate=1e30, num_iteration=2)
        ).stderr
        self.assertNotIn("in step 1,", log)
        self.assertRegex(log, r"in step 2, the first values that are not finite are \d+ of \S+: ")

    def test_mistakes(self) -> None:
        self.assert_mistake(self.training | dict(precision_reference="theirs"), "needs --precision_check")
        self.assert_mistake(
            self.training | dict(precision_check="a", precision_reference=self.config), "line 1"
        )
        self.assert_mistake(self.training | dict(precision_check="a", profile="b"), "one at a time")


if __name__ == "__main__":
    unittest.main()
