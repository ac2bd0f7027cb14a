"""Small random models of every family train as they do in Transformers."""

import copy
import itertools
from typing import Any

from model_support import ModelTestCase
from reference_models import DEVICES, MODELS, TRAINING, largest_difference, load, random_model, torch, train
from script_support import main


def distance(first: Any, second: Any) -> float:
    a, b = (
        torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu() for model in (first, second)
    )
    return float((a - b).norm())


class ParityTest(ModelTestCase):
    def check_float32(self, name: str, **changes: Any) -> None:
        model = random_model(name)
        flags = TRAINING | changes | {"model": self.save(model), "input_bin": self.token_file}
        theirs = train(model, self.tokens, flags)
        for device in DEVICES:
            with self.subTest(model=name, device=device, **changes):
                ours = self.run_program(flags | {"device": device}, "gpt2" if "gpt2" in name else "llama3")
                gaps = {key: f"{largest_difference(ours, theirs, key):.1e}" for key in ("loss", "grad_norm")}
                print(name, flags["optimizer"], device, gaps)
                self.assert_trains_alike(ours, theirs)

    def test_every_family_with_adamw(self) -> None:
        for name in MODELS:
            self.check_float32(name)

    def test_adam(self) -> None:
        self.check_float32("llama3", optimizer="adam", weight_decay=0.01)

    def test_sgd_with_and_without_clipping(self) -> None:
        self.check_float32("gpt2", optimizer="sgd", learning_rate=0.1)
        self.check_float32("qwen3", optimizer="sgd", learning_rate=0.05, grad_clip=0)

    def rounding_errors(self, start: Any, device: str, dtype: str) -> list[float]:
        """How far our weights and autocast's end from a float32 run's, relative to what that run learned."""
        flags = TRAINING | dict(
            optimizer="sgd", learning_rate=0.05, weight_decay=0, grad_clip=0, batch_size=4
        )
        flags |= dict(model=self.save(start), input_bin=self.token_file, export_hf=self.folder / "export")
        exact, autocast = copy.deepcopy(start), copy.deepcopy(start).to(device)
        train(exact, self.tokens, flags)
        train(autocast, self.tokens, flags | {"dtype": dtype})
        self.run_program(flags | {"dtype": dtype, "device": device})
        return [
            distance(model, exact) / distance(start, exact) for model in (load(flags["export_hf"]), autocast)
        ]

    def test_16_bits_stay_as_close_to_float32_as_autocast_does(self) -> None:
        """The weights after SGD average far more rounding errors than a loss does, so the ratio is steady."""
        models = [random_model("gpt2"), random_model("llama3")]
        # Heads of this size take the GPU's fast attention.
        models += [random_model("gpt2", n_embd=64, n_head=1), random_model("llama3", head_dim=64)]
        for device, dtype in itertools.product(DEVICES, ["bfloat16", "float16"]):
            with self.subTest(device=device, dtype=dtype):
                errors = torch.tensor([self.rounding_errors(model, device, dtype) for model in models])
                ours, theirs = errors.square().mean(0).sqrt().tolist()
                print(f"{dtype} {device}: {ours:.2e} from float32, where autocast is {theirs:.2e}")
                self.assertGreater(ours, theirs / 10, "the run was not in 16 bits")
                self.assertLess(ours, theirs * 1.1)


if __name__ == "__main__":
    main()
