"""Muon trains as torch.optim.Muon on the blocks' matrices and AdamW on the rest do."""

import copy
from collections.abc import Callable
from typing import Any

from model_support import ModelTestCase
from reference_models import DEVICES, TRAINING, largest_difference, load, random_model, randomize, train
from script_support import Flags, main, require

peft = require("peft")

MUON = TRAINING | {"optimizer": "muon"}


class MuonTest(ModelTestCase):
    def check(self, name: str, model: Any, flags: Flags, load_ours: Callable[[], Any]) -> None:
        """Both sides orthogonalize in bfloat16, so each matrix's change agrees only to some percent."""
        flags = MUON | flags | {"input_bin": self.token_file}
        start = copy.deepcopy(model.state_dict())
        theirs = train(model, self.tokens, flags)
        for device in DEVICES:
            with self.subTest(model=name, device=device):
                gap = largest_difference(self.run_program(flags | {"device": device}), theirs, "loss")
                ours = load_ours().state_dict()
                error, worst = max(
                    (float((ours[key] - end).norm() / (end - start[key]).norm()), key)
                    for key, end in model.state_dict().items()
                    if end.dim() == 2 and not end.equal(start[key])
                )
                print(f"{name} {device}: loss {gap:.1e}, {worst} {error:.3f}")
                self.assertLess(gap, 2e-3)
                self.assertLess(error, 0.15, worst)

    def test_whole_and_packed_matrices(self) -> None:
        export = self.folder / "export"
        for name in ["gpt2", "llama"]:
            model = random_model(name)
            self.check(name, model, {"model": self.save(model), "export_hf": export}, lambda: load(export))

    def test_stacked_lora_factors(self) -> None:
        base, adapters = self.save(random_model("llama")), self.folder / "adapters"
        targets = ["q_proj", "v_proj", "gate_proj", "up_proj", "down_proj", "lm_head"]
        model = peft.get_peft_model(load(base), peft.LoraConfig(r=8, target_modules=targets)).eval()
        randomize((parameter for key, parameter in model.named_parameters() if "lora_B" in key), 0.1)
        flags = {"model": base, "lora_load_path": self.save(model, "peft"), "lora_save_path": adapters}
        self.check("lora", model, flags, lambda: peft.PeftModel.from_pretrained(load(base), adapters))

    def test_a_resumed_run_repeats_the_bits(self) -> None:
        flags = MUON | dict(model=self.save(random_model("llama3")), input_bin=self.token_file)
        for device in DEVICES:
            run, saved = flags | dict(device=device, dtype="bfloat16"), self.folder / device
            whole = self.run_program(run)
            parts = self.run_program(run | dict(num_iteration=4, save=saved))
            parts += self.run_program(run | dict(load=saved))
            self.assertEqual(largest_difference(parts, whole, "loss"), 0, device)


if __name__ == "__main__":
    main()
