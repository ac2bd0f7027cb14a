"""What the tokenizer and chat tests share: reference tokenizers, awkward text and infini_tokenize."""

import array
import json
import os
import random
import struct
import subprocess
import unittest
from pathlib import Path
from typing import Any

from script_support import BUILD, ROOT, ScratchTestCase, require

huggingface_hub = require("huggingface_hub")
tokenizers = require("tokenizers")

PROGRAM = BUILD / "infini_tokenize"

# fmt: off
FRAGMENTS = [
    "the", " quick", "Hello", "WORLD", "it's", "WE'LL", "'d", "'\u017f", "don\u2019t", "\u0958", "\u2adc",
    "caf\u00e9", "cafe\u0301", "\u212b", "\u1100\u1161\u11a8", "a\u0323\u0307", "\u0338", "Stra\u00dfe",
    "日本語", "中文。", "한국어", "Привет", "مرحبا", "नमस्ते", "ไทย",
    "😀", "👩\u200d👩\u200d👧", "🇫🇷", "\ufe0f", "\U0010ffff", "\ufffd", "\ufeff",
    "7", "42", "1234567", "3.14", "٣٤", "½", "Ⅷ", "x²",
    " ", "  ", "       ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\x0b", "\x0c", "\x1c", "\x85", "\xa0",
    "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\x00", "\x04", "\x7f",
    "def f(x):", "a_b->c[i]++;", "...", "?!", '"', "\\", "{", "}", "https://example.com/?a=1",
    "<think>", "</think>", "<thin", "<tool_response>", "</tool_response>",
]
# fmt: on


def awkward_text(rng: random.Random, fragments: int) -> str:
    return "".join(rng.choices(FRAGMENTS, k=fragments))


def own_source() -> str:
    return "".join(path.read_text() for path in sorted((ROOT / "infini_train").glob("*/*.cc")))


def download_tokenizer(name: str) -> Path:
    try:
        huggingface_hub.hf_hub_download(name, "tokenizer_config.json")
        return Path(huggingface_hub.hf_hub_download(name, "tokenizer.json")).parent
    except OSError as error:
        raise unittest.SkipTest(f"cannot download {name}") from error


def train_split_tokenizer(digits: str, special_tokens: list[str], ignore_merges: bool) -> Any:
    """A small BPE that splits words as LLaMA 3 and Qwen do; the two differ in the pattern for digits."""
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = steps.Sequence(
        [
            steps.Split(tokenizers.Regex(pattern), "isolated"),
            steps.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([own_source()[:100_000], awkward_text(random.Random(0), 20_000)], trainer)
    tokenizer.add_special_tokens(special_tokens)
    return tokenizer


def llama3_style() -> Any:
    names = ["begin_of_text", "end_of_text", "start_header_id", "end_header_id", "eom_id", "eot_id"]
    tokenizer = train_split_tokenizer(r"\p{N}{1,3}", [f"<|{name}|>" for name in names], ignore_merges=True)
    bos = "<|begin_of_text|>"
    tokenizer.post_processor = tokenizers.processors.Sequence(
        [
            tokenizers.processors.ByteLevel(),
            tokenizers.processors.TemplateProcessing(
                single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
            ),
        ]
    )
    return tokenizer


def qwen_style() -> Any:
    special_tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer = train_split_tokenizer(r"\p{N}", special_tokens, ignore_merges=False)
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    names = ["<tool_response>", "</tool_response>", "<think>", "</think>"]
    tokenizer.add_tokens([tokenizers.AddedToken(name, normalized=False) for name in names])
    return tokenizer


class TokenizeTestCase(ScratchTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.folder / "tokens.bin"

    def write_rows(self, rows: list[Any]) -> Path:
        return self.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def run_program(self, *flags: str) -> subprocess.CompletedProcess[str]:
        command = [str(PROGRAM), f"--output={self.output}", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def tokenize(self, tokenizer: Path, source: Path, *flags: str) -> list[int]:
        result = self.run_program(f"--tokenizer={tokenizer}", f"--input={source}", *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        written = self.output.read_bytes()
        magic, version, count = struct.unpack_from("<3i", written)
        ids = array.array({(20240520, 1): "H", (20240801, 7): "I"}[magic, version], written[1024:])
        self.assertEqual(len(ids), count)
        return ids.tolist()

    def assert_refused(self, message: str, *flags: str) -> None:
        result = self.run_program(*flags)
        self.assertEqual(result.returncode, 1)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        self.assertIn(message, result.stderr)

    def assert_same_ids(self, actual: list[int], expected: list[int]) -> None:
        """Shows only the first difference: unittest takes minutes to compare long lists."""
        at = len(os.path.commonprefix([actual, expected]))
        self.assertEqual(actual[at : at + 8], expected[at : at + 8], f"from token {at}")
