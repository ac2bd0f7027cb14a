"""Real models give Transformers' logits and losses. $INFINI_TRAIN_TEST_TEXT names other text to train on."""

import os
from pathlib import Path

from model_support import ModelTestCase
from reference_models import DEVICES, Tensor, download, largest_difference, load, torch, train, transformers
from script_support import ROOT, main

TEXT = Path(os.environ.get("INFINI_TRAIN_TEST_TEXT", ROOT / "docs/models.md"))


def first_tokens(folder: Path, count: int) -> Tensor:
    text = TEXT.read_bytes()[:50_000].decode(errors="ignore")
    return torch.tensor(transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids[:count])


class PretrainedTest(ModelTestCase):
    def test_gpt2_trains_for_ten_steps(self) -> None:
        name = "openai-community/gpt2"
        folder = download(name)
        flags = dict(model=name, input=TEXT, num_iteration=10, batch_size=2, sequence_length=64)
        flags |= dict(
            total_batch_size=128, optimizer="adamw", learning_rate=1e-4, weight_decay=0.1, grad_clip=1
        )
        theirs = train(load(folder).to(DEVICES[-1]), first_tokens(folder, 2000), flags)
        for device in DEVICES:
            with self.subTest(device=device):
                difference = largest_difference(self.run_program(flags | {"device": device}), theirs, "loss")
                print(f"{name} on {device}: losses differ by at most {difference:.1e}")
                self.assertLess(difference, 1e-3)

    def test_smollm2_logits(self) -> None:
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        folder = download(name)
        model, ids = load(folder), first_tokens(folder, 200)
        for device in DEVICES:
            with self.subTest(device=device):
                difference = self.assert_logits(self.our_logits(ids, folder, device), model, ids, 1e-3)
                print(f"{name} on {device}: logits differ by at most {difference:.1e}")


if __name__ == "__main__":
    main()
