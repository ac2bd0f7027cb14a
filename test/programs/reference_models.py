"""Small random Transformers models, and what the programs should make of them, in PyTorch."""

import json
import re
import unittest
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from script_support import Flags, llmc_header, require

torch = require("torch")
transformers = require("transformers")
huggingface_hub = require("huggingface_hub")
safetensors = require("safetensors")
require("safetensors.torch")

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(min(torch.get_num_threads(), 8))

Tensor = Any
Metrics = list[dict[str, float]]

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
VOCABULARY = 131
SIZES = dict(vocab_size=VOCABULARY, num_hidden_layers=2, max_position_embeddings=45, initializer_range=0.1)
LLAMA_SIZES = dict(SIZES, hidden_size=42, intermediate_size=53, num_attention_heads=3, num_key_value_heads=1)
# Its head has frequencies that the scaling keeps, blends and stretches.
LLAMA3_ROPE = dict(
    rope_type="llama3",
    rope_theta=500.0,
    factor=32.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=32,
)
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "gpt2": ("gpt2", dict(SIZES, n_embd=39, n_head=3)),
    "gpt2_untied": (
        "gpt2",
        dict(SIZES, n_embd=22, n_head=2, n_inner=37, activation_function="gelu", tie_word_embeddings=False),
    ),
    "llama": ("llama", dict(LLAMA_SIZES, attention_bias=True, mlp_bias=True)),
    "llama3": (
        "llama",
        dict(LLAMA_SIZES, head_dim=10, tie_word_embeddings=True, rope_parameters=LLAMA3_ROPE),
    ),
    "qwen2": ("qwen2", dict(LLAMA_SIZES, hidden_size=36, num_attention_heads=6, num_key_value_heads=2)),
    "qwen3": ("qwen3", dict(LLAMA_SIZES, head_dim=18, rms_norm_eps=1e-3, tie_word_embeddings=True)),
}
# Ten steps of two micro-batches.
TRAINING: Flags = dict(
    num_iteration=10,
    batch_size=2,
    sequence_length=23,
    total_batch_size=92,
    optimizer="adamw",
    learning_rate=2e-3,
    weight_decay=0.3,
    grad_clip=0.9,
)


def randomize(parameters: Iterable[Tensor], stddev: float) -> None:
    with torch.no_grad():
        for parameter in parameters:
            parameter += torch.randn_like(parameter) * stddev


def random_model(name: str, seed: int = 0, /, **changes: Any) -> Any:
    """Its norms and biases are random too, so that a mix-up between them shows."""
    family, settings = MODELS[name]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings | changes)))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    randomize((parameter for parameter in model.parameters() if parameter.dim() == 1), 0.2)
    return model


def random_tokens(count: int, seed: int = 0) -> Tensor:
    """Some ids are far likelier than others, which gives a model something to learn."""
    return (torch.rand(count, generator=torch.Generator().manual_seed(seed)) ** 3 * VOCABULARY).long()


def load(folder: Path) -> Any:
    """In float32 and without dropout. Every tensor must have been where Transformers expects it."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    model.get_input_embeddings().padding_idx = None  # We train the padding token's embedding like any other.
    return model.eval()


def download(name: str) -> Path:
    patterns = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except OSError as error:
        raise unittest.SkipTest(f"cannot download {name}") from error


def loss_of(model: Any, tokens: Tensor, first: int, count: int, length: int) -> Tensor:
    """The mean loss of `count` sequences of the file, from the `first`."""
    rows = tokens.unfold(0, length + 1, length)[first : first + count].to(model.device)
    logits = model(rows[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), rows[:, 1:].flatten())


def make_optimizers(parameters: dict[str, Tensor], flags: Flags) -> list[Any]:
    if flags["optimizer"] == "muon":
        hidden = {name: p for name, p in parameters.items() if p.dim() == 2 and re.search(r"\.\d+\.", name)}
        rest = {name: p for name, p in parameters.items() if name not in hidden}
        muon = torch.optim.Muon(
            hidden.values(), flags["learning_rate"], flags["weight_decay"], adjust_lr_fn="match_rms_adamw"
        )
        return [muon, *make_optimizers(rest, flags | {"optimizer": "adamw"})]
    groups = [
        {"params": [p for p in parameters.values() if p.dim() > 1], "weight_decay": flags["weight_decay"]},
        {"params": [p for p in parameters.values() if p.dim() == 1], "weight_decay": 0},
    ]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[flags["optimizer"]]
    betas = {} if kind is torch.optim.SGD else {"betas": (0.9, 0.95)}
    return [kind(groups, lr=flags["learning_rate"], **betas)]


def train(model: Any, tokens: Tensor, flags: Flags) -> Metrics:
    """What the programs do with these flags, in PyTorch, on the model's device."""
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    optimizers = make_optimizers(parameters, flags)
    dtype = getattr(torch, flags.get("dtype", "float32"))
    scaler = torch.amp.GradScaler(model.device.type, init_scale=1024, enabled=dtype == torch.float16)
    count = flags["total_batch_size"] // flags["sequence_length"]

    metrics = []
    for step in range(flags["num_iteration"]):
        with torch.autocast(model.device.type, dtype, enabled=dtype != torch.float32):
            loss = loss_of(model, tokens, step * count, count, flags["sequence_length"])
        model.zero_grad()
        scaler.scale(loss).backward()
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), flags["grad_clip"] or float("inf"))
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        metrics.append({"loss": loss.item(), "grad_norm": norm.item()})
    return metrics


def largest_difference(ours: Metrics, theirs: Metrics, key: str) -> float:
    return max(abs(a[key] - b[key]) for a, b in zip(ours, theirs, strict=True))


def stored_bytes(tensors: Iterable[Tensor], dtype: Any) -> bytes:
    return torch.cat([tensor.flatten() for tensor in tensors]).to(dtype).view(torch.uint8).numpy().tobytes()


def llmc_gpt2(model: Any, dtype: Any) -> bytes:
    """The llm.c file of random_model("gpt2")."""
    state = model.transformer.state_dict()
    tensors = [state["wte.weight"], torch.zeros(256 - VOCABULARY, 39), state["wpe.weight"]]
    for layer in ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]:
        tensors += [state[f"h.{i}.{layer}.{kind}"].t() for kind in ["weight", "bias"] for i in range(2)]
    tensors += [state["ln_f.weight"], state["ln_f.bias"]]
    version = 3 if dtype == torch.float32 else 5
    return llmc_header(20240326, version, 45, VOCABULARY, 2, 3, 39, 256) + stored_bytes(tensors, dtype)
