"""Transformers and llm.c get the model that we trained, and an export destroys nothing."""

import json
import resource
from pathlib import Path

from model_support import ModelTestCase, edit_json
from reference_models import (
    DEVICES,
    LLAMA3_ROPE,
    MODELS,
    TRAINING,
    llmc_gpt2,
    load,
    random_model,
    safetensors,
    torch,
)
from script_support import Flags, main


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class ExportTest(ModelTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.out = self.folder / "new/export"

    def test_transformers_loads_what_we_trained(self) -> None:
        for name in MODELS:
            flags = TRAINING | dict(model=self.save(random_model(name)), input_bin=self.token_file)
            with self.subTest(model=name):
                self.assert_exports(flags | dict(device=DEVICES[-1], export_hf=self.out))
                ids = self.tokens[:45]
                self.assert_logits(self.our_logits(ids, self.out), load(self.out), ids)

    def assert_exports(self, flags: Flags) -> None:
        ours = self.validation_loss(flags)
        self.assertAlmostEqual(ours, self.reference_loss(load(self.out)), delta=1e-5)

    def test_fresh_presets(self) -> None:
        for program in ["gpt2", "llama3"]:
            ours = self.validation_loss({"model": "tiny", "export_hf": self.out}, program)
            self.assertAlmostEqual(ours, self.reference_loss(load(self.out)), delta=1e-5)

    def test_the_folder_is_complete(self) -> None:
        source = self.save(random_model("llama3", eos_token_id=[5, 7], bos_token_id=3))
        companions = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        for name in companions:
            (source / name).write_text(f"stands for {name}")
        self.run_program({"model": source, "export_hf": self.out})

        for name in [*companions, "generation_config.json"]:
            self.assertEqual((self.out / name).read_text(), (source / name).read_text())
        with safetensors.safe_open(self.out / "model.safetensors", "pt") as file:
            self.assertEqual(file.metadata(), {"format": "pt"})
            self.assertEqual(file.get_tensor("model.embed_tokens.weight").shape, (131, 42))
        config = json.loads((self.out / "config.json").read_text())
        self.assertEqual(config["rope_parameters"], LLAMA3_ROPE)
        self.assertEqual(config["rope_scaling"] | {"rope_theta": config["rope_theta"]}, LLAMA3_ROPE)
        self.assertEqual((config["bos_token_id"], config["eos_token_id"]), (3, [5, 7]))

    def test_a_second_export_replaces_only_the_first(self) -> None:
        source = self.save(random_model("gpt2"))
        (source / "vocab.json").write_text("{}")
        self.run_program({"model": source, "export_hf": self.out})
        (self.out / "README.md").write_text("mine")
        self.assert_exports({"model": self.save(random_model("qwen3"), "other"), "export_hf": self.out})
        self.assertFalse((self.out / "vocab.json").exists())
        self.assertEqual((self.out / "README.md").read_text(), "mine")

    def assert_refused_before_training(self, flags: Flags, *phrases: object) -> None:
        self.assert_refused(TRAINING | {"model": "tiny", "input_bin": self.token_file} | flags, *phrases)

    def test_foreign_models_are_kept(self) -> None:
        for options in [{}, {"max_shard_size": "20KB"}]:
            theirs = self.save(random_model("gpt2"), f"theirs{len(options)}", **options)
            before = contents(theirs)
            self.assert_refused_before_training({"export_hf": theirs}, "will not overwrite", theirs)
            self.assert_refused_before_training({"model": theirs, "export_hf": theirs}, "loaded from")
            self.assertEqual(contents(theirs), before)

    def test_an_export_that_was_edited_is_kept(self) -> None:
        self.run_program({"model": "tiny", "export_hf": self.out})
        with edit_json(self.out / "config.json") as config:
            config["pad_token_id"] = 0
        self.assert_refused_before_training({"export_hf": self.out}, self.out / "config.json")

    def test_no_folder_is_left_that_loads_other_weights(self) -> None:
        self.out.mkdir(parents=True)
        for name in ["model.safetensors.index.json", "pytorch_model.bin", "adapter_config.json"]:
            (self.out / name).write_text("{}")
            self.assert_refused_before_training({"export_hf": self.out}, self.out / name)
            (self.out / name).unlink()

    def test_unwritable_places(self) -> None:
        self.assert_refused_before_training({"export_hf": self.token_file / "below"}, "is not a folder")
        self.assert_refused_before_training({"export_llmc": self.folder}, "it is a folder")

    def test_a_failed_write_leaves_the_earlier_export(self) -> None:
        self.run_program({"model": "tiny", "export_hf": self.out})
        before = contents(self.out)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            result = self.start({"model": "tiny", "seed": 1, "export_hf": self.out})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        self.assertEqual(result.returncode, 1)
        self.assertIn("File too large", result.stderr)
        self.assertEqual(contents(self.out), before)

    def test_llmc(self) -> None:
        path = self.folder / "gpt2.bin"
        for seed, device in enumerate(["cpu", DEVICES[-1]]):
            model = random_model("gpt2", seed)
            self.run_program({"model": self.save(model), "export_llmc": path, "device": device})
            self.assertTrue(path.read_bytes() == llmc_gpt2(model, torch.float32))
        self.assert_refused({"llmc_filepath": path, "export_llmc": path}, "loaded from")

    def test_llmc_refusals(self) -> None:
        for name in ["llama3", "gpt2_untied"]:
            flags = {"model": self.save(random_model(name)), "export_llmc": self.folder / "out.bin"}
            self.assert_refused_before_training(flags, "only GPT-2's own architecture")
        self.assert_refused_before_training({"export_llmc": self.token_file}, "will not overwrite")


if __name__ == "__main__":
    main()
