"""Adapters train as PEFT's do, and pass between PEFT, Transformers and us."""

import json
from typing import Any

from model_support import ModelTestCase, edit_json, edit_tensors
from reference_models import (
    DEVICES,
    TRAINING,
    largest_difference,
    load,
    random_model,
    randomize,
    safetensors,
    torch,
    train,
)
from script_support import Flags, main, require

peft = require("peft")

TARGETS = [
    ("gpt2", "all-linear"),
    ("gpt2", "c_attn,lm_head"),
    ("llama", "k_proj,up_proj"),
    ("llama3", "q_proj,v_proj,lm_head"),
    ("qwen2", "layers.1.self_attn.v_proj,gate_proj"),
    ("qwen3", "all-linear"),
]


class LoraTest(ModelTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.ids = self.tokens[:45]
        self.adapters = self.folder / "adapters"
        self.merged = self.folder / "merged"

    def peft_adapters(
        self, name: str = "llama3", targets: Any = "all-linear", **options: Any
    ) -> tuple[Any, Flags]:
        """A model with random adapters, and the flags that load the same from PEFT's files."""
        base = self.save(random_model(name))
        model = peft.get_peft_model(
            load(base), peft.LoraConfig(r=3, lora_alpha=5, target_modules=targets, **options)
        )
        randomize((parameter for key, parameter in model.named_parameters() if "lora_B" in key), 0.1)
        return model.eval(), {"model": base, "lora_load_path": self.save(model, "peft")}

    def training(self, name: str, targets: str) -> Flags:
        flags = TRAINING | dict(
            model=self.save(random_model(name)), input_bin=self.token_file, learning_rate=1e-2
        )
        flags |= dict(lora_rank=3, lora_alpha=5, lora_target_modules=targets, device=DEVICES[-1])
        return flags | dict(lora_save_path=self.adapters, export_hf=self.merged)

    def test_we_load_and_train_as_peft_does(self) -> None:
        for name, targets in TARGETS:
            model, files = self.peft_adapters(
                name, targets if targets == "all-linear" else targets.split(",")
            )
            for device in DEVICES:
                ours = self.our_logits(self.ids, files["model"], device, files["lora_load_path"])
                self.assert_logits(ours, model, self.ids)
            flags = TRAINING | files | dict(input_bin=self.token_file, grad_clip=0.3)
            theirs = train(model, self.tokens, flags)
            for device in DEVICES:
                with self.subTest(model=name, targets=targets, device=device):
                    metrics = self.run_program(flags | {"device": device})
                    print(name, targets, device, f"{largest_difference(metrics, theirs, 'loss'):.1e}")
                    self.assert_trains_alike(metrics, theirs)

    def test_peft_and_transformers_load_what_we_trained(self) -> None:
        for name, targets in TARGETS:
            with self.subTest(model=name, targets=targets):
                flags = self.training(name, targets)
                trained, base = self.validation_loss(flags), load(flags["model"])
                self.assertLess(trained, self.reference_loss(base) - 0.01)
                merged = load(self.merged)
                self.assertTrue(
                    torch.equal(merged.get_input_embeddings().weight, base.get_input_embeddings().weight)
                )

                ours = self.our_logits(self.ids, flags["model"], adapters=self.adapters)
                for model in [merged, peft.PeftModel.from_pretrained(base, self.adapters)]:
                    self.assert_logits(ours, model, self.ids)
                    self.assertAlmostEqual(trained, self.reference_loss(model), delta=1e-5)

    def test_a_16_bit_run_exports_the_exact_merge(self) -> None:
        for dtype in ["bfloat16", "float16"]:
            flags = self.training("llama3", "all-linear,lm_head") | dict(dtype=dtype, learning_rate=1e-5)
            self.run_program(flags)
            theirs = peft.PeftModel.from_pretrained(load(flags["model"]), self.adapters)
            with torch.no_grad():
                merged, base = (
                    load(folder)(self.ids[None]).logits[0] for folder in (self.merged, flags["model"])
                )
            self.assertGreater((merged - base).abs().max(), 1e-3)
            self.assert_logits(merged, theirs, self.ids)

    def test_llmc_names_as_targets(self) -> None:
        for name, targets, expected in [
            ("gpt2", "c_attn,c_proj,c_fc,c_fc2", ["c_attn", "c_fc", "c_proj"]),
            ("llama", "c_attn,c_fc2", ["gate_proj", "k_proj", "q_proj", "v_proj"]),
            ("llama", "c_proj, c_fc", ["down_proj", "o_proj", "up_proj"]),
        ]:
            self.run_program(self.training(name, targets) | {"num_iteration": 0})
            config = json.loads((self.adapters / "adapter_config.json").read_text())
            self.assertEqual((config["target_modules"], config["fan_in_fan_out"]), (expected, name == "gpt2"))

    def test_new_adapters_start_as_peft_s_do(self) -> None:
        self.run_program(self.training("llama", "all-linear") | {"num_iteration": 0, "lora_rank": 64})
        for name, factor in safetensors.torch.load_file(self.adapters / "adapter_model.safetensors").items():
            expected = 0 if "lora_B" in name else (3 * factor.shape[1]) ** -0.5
            self.assertAlmostEqual(float(factor.square().mean().sqrt()), expected, delta=expected / 10)

    def test_other_ways_to_configure_peft(self) -> None:
        cases: list[tuple[Any, dict[str, Any]]] = [
            (r".*\.1\..*(q|down)_proj", {}),
            (["q_proj"], {"layers_to_transform": [1]}),
            ("all-linear", {"use_rslora": True, "lora_dropout": 0.1}),
        ]
        for targets, options in cases:
            model, files = self.peft_adapters("llama3", targets, **options)
            self.assert_evaluates_as(files | {"lora_save_path": self.adapters}, model)
            self.assert_evaluates_as(
                files, peft.PeftModel.from_pretrained(load(files["model"]), self.adapters)
            )

    def test_unsupported_settings(self) -> None:
        _, files = self.peft_adapters()
        path = files["lora_load_path"] / "adapter_config.json"
        original = path.read_text()
        for key, value in dict(
            peft_type="IA3",
            use_dora=True,
            bias="all",
            modules_to_save=["lm_head"],
            alpha_pattern={"q_proj": 9},
            init_lora_weights="pissa",
            a_later_variant=True,
            r=0,
        ).items():
            path.write_text(json.dumps(json.loads(original) | {key: value}))
            self.assert_refused(files, path, f'"{key}"')

    def test_adapters_that_do_not_fit(self) -> None:
        _, files = self.peft_adapters("llama3", ["q_proj", "lm_head"])
        weights = files["lora_load_path"] / "adapter_model.safetensors"
        for other, phrase in [
            (random_model("gpt2"), "matches no targeted linear layer"),
            (
                random_model("llama3", num_hidden_layers=1),
                "layers.1.self_attn.q_proj.lora_A.weight' matches no",
            ),
            (random_model("llama3", num_hidden_layers=3), "lacks the tensor"),
            (random_model("llama3", head_dim=12), "has shape (30,3), but the model needs (36,3)"),
            (random_model("llama3", 1), "the adapter is for another model"),
        ]:
            self.assert_refused(files | {"model": self.save(other, "other")}, weights, phrase)
        self.assert_refused({"model": files["lora_load_path"]}, "holds a LoRA adapter")

        with edit_json(weights.with_name("adapter_config.json")) as config:
            config["target_modules"] = ".*"
        with edit_tensors(weights) as tensors:
            tensors.clear()
        self.assert_refused(files, weights, "holds no adapters")
        weights.rename(weights.with_suffix(".bin"))
        self.assert_refused(files, "pickle")

    def test_flags_that_cannot_work(self) -> None:
        _, files = self.peft_adapters()
        fresh = {"model": files["model"], "lora_rank": 2}
        for flags, phrase in [
            (files | {"lora_rank": 4}, "has rank 3"),
            (files | {"lora_alpha": 16}, "has alpha 5"),
            (files | {"lora_target_modules": "q_proj"}, "names other layers"),
            (files | {"lora_save_path": files["lora_load_path"]}, "will not overwrite"),
            (fresh | {"lora_target_modules": "q_proj,query"}, "'query' matches no linear layer"),
            (fresh | {"lora_alpha": 0}, "alpha must be positive"),
            (fresh | {"lora_save_path": files["model"]}, "config.json"),
            (fresh | {"lora_save_path": self.merged, "export_hf": f"{self.merged}/"}, "a place of their own"),
            ({"model": files["model"], "lora_save_path": self.adapters}, "needs --lora_rank"),
            ({"model": files["model"], "lora_alpha": 32}, "needs --lora_rank"),
        ]:
            self.assert_refused(flags, phrase)


if __name__ == "__main__":
    main()
