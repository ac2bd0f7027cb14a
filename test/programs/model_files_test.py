"""Model files load in each form that they come in, and bad ones get one clear message."""

import json
import os
import shutil
import struct
from typing import Any
from unittest import mock

from model_support import ModelTestCase, edit_json, edit_tensors
from reference_models import (
    DEVICES,
    LLAMA3_ROPE,
    MODELS,
    VOCABULARY,
    Tensor,
    llmc_gpt2,
    random_model,
    stored_bytes,
    torch,
)
from script_support import llmc_header, main


def llmc_llama(model: Any, dtype: Any, fractions: bool) -> bytes:
    """Of a model with 3 heads of 14 and one key head. Without `fractions`, as llm.c writes the header."""
    state = model.state_dict()

    def paired(weight: Tensor) -> Tensor:
        return weight.view(-1, 2, 7, 42).transpose(1, 2).reshape(-1, 42)

    def each(name: str) -> list[Tensor]:
        return [state[f"model.layers.{i}.{name}.weight"] for i in range(2)]

    q, k, v = (each(f"self_attn.{letter}_proj") for letter in "qkv")
    tensors = [state["model.embed_tokens.weight"], *each("input_layernorm")]
    tensors += [torch.cat([paired(q[i]), paired(k[i]), v[i]]) for i in range(2)]
    for name in [
        "self_attn.o_proj",
        "post_attention_layernorm",
        "mlp.up_proj",
        "mlp.gate_proj",
        "mlp.down_proj",
    ]:
        tensors += each(name)
    tensors += [state["model.norm.weight"], state["lm_head.weight"]]

    def field(value: float) -> int:
        return struct.unpack("<i", struct.pack("<f", value))[0] if fractions else int(value)

    version = 3 if dtype == torch.float32 else 5
    fields = [
        45,
        VOCABULARY,
        2,
        3,
        1,
        42,
        field(1.3),
        16,
        field(model.config.rms_norm_eps),
        field(5e5),
        1,
        4,
        3,
        1,
    ]
    return llmc_header(20240803, version, *fields) + stored_bytes(tensors, dtype)


def llama_for_llmc(epsilon: float = 1e-5) -> Any:
    rope = LLAMA3_ROPE | dict(rope_theta=5e5, factor=8.0, original_max_position_embeddings=8192)
    changes = dict(attention_bias=False, mlp_bias=False, intermediate_size=160, rope_parameters=rope)
    return random_model("llama", rms_norm_eps=epsilon, **changes)


def round_weights(model: Any, dtype: Any) -> Any:
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype).float()
    return model


class LoadingTest(ModelTestCase):
    def test_logits_of_every_family(self) -> None:
        for name in MODELS:
            model = random_model(name)
            folder, ids = self.save(model, name), self.tokens[:45]
            for device in DEVICES:
                with self.subTest(model=name, device=device):
                    self.assert_logits(self.our_logits(ids, folder, device), model, ids)

    def test_shards_follow_the_index(self) -> None:
        model = random_model("qwen2")
        folder = self.save(model, max_shard_size="20KB")
        self.assertGreater(len(list(folder.glob("*.safetensors"))), 3)
        (folder / "consolidated.safetensors").write_text("not in the index")
        self.assert_evaluates_as({"model": folder}, model)

    def test_16_bit_files_without_metadata(self) -> None:
        for dtype in [torch.float16, torch.bfloat16]:
            model = round_weights(random_model("gpt2"), dtype)
            folder = self.save(model)
            with edit_tensors(folder / "model.safetensors") as tensors:
                tensors.update({name: tensor.to(dtype) for name, tensor in tensors.items()})
            self.assert_evaluates_as({"model": folder}, model)

    def test_gpt2_without_prefix_and_with_masks(self) -> None:
        model = random_model("gpt2")
        folder = self.save(model.transformer)
        with edit_tensors(folder / "model.safetensors") as tensors:
            self.assertIn("wte.weight", tensors)
            tensors["h.0.attn.bias"] = torch.ones(1, 1, 45, 45).tril().bool()
            tensors["h.1.attn.masked_bias"] = torch.tensor(-1e4)
        self.assert_evaluates_as({"model": folder}, model)

    def test_a_tied_pair_stored_twice_or_as_the_head(self) -> None:
        model = random_model("qwen3")
        folder = self.save(model)
        with edit_tensors(folder / "model.safetensors") as tensors:
            tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
        self.assert_evaluates_as({"model": folder}, model)
        with edit_tensors(folder / "model.safetensors") as tensors:
            del tensors["model.embed_tokens.weight"]
        self.assert_evaluates_as({"model": folder}, model)

    def test_rope_as_transformers_4_spells_it(self) -> None:
        model = random_model("llama3")
        folder = self.save(model)
        with edit_json(folder / "config.json") as config:
            config["rope_scaling"] = config.pop("rope_parameters")
            config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
        self.assert_evaluates_as({"model": folder}, model)

    def test_the_hugging_face_cache(self) -> None:
        model = random_model("llama")
        repository = self.folder / "hub/models--someone--small"
        (repository / "snapshots/abc").mkdir(parents=True)
        for blob in self.save(model, "hub/models--someone--small/blobs", max_shard_size="40KB").iterdir():
            (repository / "snapshots/abc" / blob.name).symlink_to(f"../../blobs/{blob.name}")
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("abc")
        for variables in [
            {"HF_HOME": str(self.folder), "HF_HUB_CACHE": ""},
            {"HF_HOME": str(self.folder / "elsewhere"), "HF_HUB_CACHE": str(self.folder / "hub")},
        ]:
            with mock.patch.dict(os.environ, variables):
                self.assert_evaluates_as({"model": "someone/small"}, model)
                self.assert_refused({"model": "someone/other"}, "hf download someone/other")

    def test_the_log_tells_fresh_from_loaded(self) -> None:
        folder = self.save(random_model("llama"))
        self.assertIn(f"weights loaded from {folder}", self.start({"model": folder}).stderr)
        self.assertIn("fresh weights", self.start({"model": folder / "config.json"}).stderr)

    def test_llmc_gpt2(self) -> None:
        for dtype in [torch.float32, torch.bfloat16]:
            model = round_weights(random_model("gpt2"), dtype)
            (self.folder / "gpt2.bin").write_bytes(llmc_gpt2(model, dtype))
            self.assert_evaluates_as({"llmc_filepath": self.folder / "gpt2.bin"}, model)

    def test_ranks_read_their_shares_of_llmc_files(self) -> None:
        ranks = dict(llmc_filepath=self.folder / "model.bin", nthread_per_process=3, zero_stage=3)
        gpt2, llama = random_model("gpt2"), llama_for_llmc()
        for model, content in [
            (gpt2, llmc_gpt2(gpt2, torch.float32)),
            (llama, llmc_llama(llama, torch.float32, True)),
        ]:
            (self.folder / "model.bin").write_bytes(content)
            self.assert_evaluates_as(ranks, model)

    def test_llmc_llama(self) -> None:
        path = self.folder / "llama.bin"
        for dtype, fractions, epsilon in [(torch.float32, True, 1e-3), (torch.bfloat16, False, 1e-5)]:
            model = round_weights(llama_for_llmc(epsilon), dtype)
            path.write_bytes(llmc_llama(model, dtype, fractions))
            for device in DEVICES:
                self.assert_evaluates_as({"llmc_filepath": path, "device": device}, model)
        self.assertIn(
            "MLP width of 160 from its size, a norm epsilon of 1e-5",
            self.start({"llmc_filepath": path}).stderr,
        )


class BadFileTest(ModelTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.model = self.save(random_model("llama3"))
        self.weights = self.model / "model.safetensors"

    def refused(self, *phrases: Any) -> None:
        self.assert_refused({"model": self.model}, *phrases)

    def test_missing(self) -> None:
        self.assert_refused({"model": self.folder / "nothing"}, self.folder / "nothing", "presets")
        self.assert_refused({"model": self.weights}, self.weights, "folder")
        self.weights.unlink()
        self.refused(self.model, "neither model.safetensors")
        self.weights.symlink_to("gone")
        self.refused(self.weights, "No such file")
        (self.model / "config.json").unlink()
        self.refused(self.model / "config.json", "No such file")

    def test_truncated(self) -> None:
        whole = self.weights.read_bytes()
        for size in [0, 5, 100, len(whole) // 2, len(whole) - 1]:
            self.weights.write_bytes(whole[:size])
            self.refused(self.weights, "truncated")

    def test_lfs_pointer(self) -> None:
        self.weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
        self.refused(self.weights, "Git LFS pointer")

    def test_pickle_only(self) -> None:
        self.weights.rename(self.model / "pytorch_model.bin")
        self.refused(self.model, "pickle")

    def test_weights_that_do_not_match_the_config(self) -> None:
        for key, value, phrase in [
            ("num_hidden_layers", 3, "lack the tensor 'model.layers.2."),
            ("num_hidden_layers", 1, "has the tensor 'model.layers.1."),
            ("tie_word_embeddings", False, "lack the tensor 'lm_head.weight'"),
            ("vocab_size", 2**24, "has shape (131,42), but the model needs (16777216,42)"),
            ("hidden_size", 2**40, '"hidden_size" must be'),
        ]:
            self.save(random_model("llama3"))
            with edit_json(self.model / "config.json") as config:
                config[key] = value
            self.refused(self.model, phrase)

    def test_a_tied_head_that_differs(self) -> None:
        with edit_tensors(self.weights) as tensors:
            tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] + 1
        self.refused("differs from the embedding")

    def test_quantized(self) -> None:
        for dtype, phrase in [(torch.uint8, "quantized"), (torch.float8_e4m3fn, "unsupported dtype F8_E4M3")]:
            with edit_tensors(self.weights) as tensors:
                tensors["model.norm.weight"] = torch.ones(42).to(dtype)
            self.refused(self.weights, "model.norm.weight", phrase)

    def test_bad_shards(self) -> None:
        outside = shutil.move(self.weights, self.folder / "outside.safetensors")
        index = self.model / "model.safetensors.index.json"
        for file, phrase in [
            (outside, "inside the folder"),
            ("../outside.safetensors", "inside the folder"),
            ("lost.safetensors", "lost.safetensors: No such file"),
        ]:
            index.write_text(json.dumps({"weight_map": {"model.norm.weight": str(file)}}))
            self.refused(phrase)
        shutil.copy(outside, self.model / "one.safetensors")
        index.write_text(json.dumps({"weight_map": {"other": "one.safetensors"}}))
        self.refused("one.safetensors lacks the tensor 'other'")

    def test_bad_llmc_files(self) -> None:
        gpt2 = llmc_gpt2(random_model("gpt2"), torch.float32)
        llama = llmc_llama(llama_for_llmc(), torch.float32, True)
        path = self.folder / "weights.bin"
        for contents, phrase in [
            (gpt2[:-4], "truncated"),
            (gpt2[:500], "truncated"),
            (gpt2 + b"\0", "too long"),
            (llama[: -3 * 2 * 42 * 4], "fits no MLP width"),
            (llama + bytes(4 * 42), "another layout"),
            (llmc_header(20240326, 4), "version 4"),
            (llmc_header(20240326, 3, 1024, 50257, 2**31 - 1, 12, 768, 50304), "number of layers"),
            (llmc_header(20240326, 3, 1024, 50257, 1000, 16, 32768, 50304), "truncated"),
            (llmc_header(20240803, 3), "vocabulary"),
            (self.token_file.read_bytes(), "token file"),
            (self.weights.read_bytes(), "not an llm.c"),
        ]:
            path.write_bytes(contents)
            self.assert_refused({"llmc_filepath": path}, path, phrase)


if __name__ == "__main__":
    main()
