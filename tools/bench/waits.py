#!/usr/bin/env python3
"""Times what a user waits for besides training steps, at a usual size and at ten times that.

Prints wall time and peak resident memory, beside those of Hugging Face or PyTorch where they do the same job.
Run it with a Python that has tokenizers and Transformers, after building. docs/performance.md has the method.
"""

import argparse
import functools
import gzip
import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import shutil
import string
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from source_corpus import sources

TEXT_BYTES = 10_000_000
SHARDS, SHARD_TOKENS = 100, 100_000_000  # Ten billion tokens, as llm.c's FineWeb sample has.
VALIDATION_BATCHES = 4
GPT2_SIZES = {1: {}, 10: {"n_embd": 1536, "n_head": 24, "n_layer": 41}}
PARAMETERS = {1: "124M", 10: "1.24B"}
# Each writes Latin letters as others. That keeps how often words recur, but few of them remain one token.
SCRIPTS = {
    "Python": {},
    "Cyrillic": {ord(letter): 0x410 + i for i, letter in enumerate(string.ascii_letters)},
    "Chinese": {ord(letter): 0x4E00 + 97 * i for i, letter in enumerate(string.ascii_letters + " _")},
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Row:
    job: str
    size: str
    ours: Cost
    peer: Cost | None = None


@dataclass(frozen=True)
class Run:
    """A program from launch to exit, with the time at which it printed each line."""

    whole: Cost
    lines: list[tuple[float, str]]

    def between(self, first: str | None, last: str) -> Cost:
        """From the line that starts with `first`, or from launch, to the one that starts with `last`."""

        def at(start: str) -> float:
            return next(seconds for seconds, line in self.lines if line.startswith(start))

        return Cost(at(last) - (at(first) if first else 0), self.whole.peak_mib)


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Calls it in a new process. This one must stay small, since a child's peak starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def cost_of(work: Callable[[], object]) -> Cost:
    start = time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


# Inputs.


def documents(size: int, script: str) -> Iterator[str]:
    for source in itertools.cycle(sources()):
        text = source.translate(SCRIPTS[script]) if SCRIPTS[script] else source
        yield text
        size -= len(text.encode())
        if size <= 0:
            return


def conversations(size: int) -> Iterator[list[dict[str, str]]]:
    """Of up to four messages of 250 characters."""
    for text in documents(size, "Python"):
        for start in range(0, len(text), 1000):
            parts = [text[at : at + 250] for at in range(start, start + 1000, 250)]
            yield [{"role": ("user", "assistant")[i % 2], "content": part} for i, part in enumerate(parts)]


def write_text(path: Path, size: int, script: str) -> None:
    """The path's name says in which form."""
    texts = documents(size, script)
    if path.name == "chat.jsonl":
        texts = (json.dumps({"messages": messages}) + "\n" for messages in conversations(size))
    elif ".jsonl" in path.suffixes:
        texts = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    data = "".join(texts).encode()
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)


def write_tokenizer(path: Path, original: Path, scale: int) -> None:
    """Grows the vocabulary by merges of random tokens."""
    file = json.loads(original.read_text())
    vocab, merges = file["model"]["vocab"], file["model"]["merges"]
    tokens, rng = list(vocab), random.Random(0)
    while len(vocab) < scale * len(tokens):
        pair = rng.choices(tokens[:5000], k=2)
        if "".join(pair) not in vocab:
            vocab["".join(pair)] = len(vocab)
            merges.append(" ".join(pair) if isinstance(merges[0], str) else pair)
    path.write_text(json.dumps(file, ensure_ascii=False))


def write_tokens(path: Path, count: int) -> Path:
    """Random ids, and past the first million a hole in the file, which reads as zeros."""
    ids = bytearray(random.Random(0).randbytes(2 * min(count, 1 << 20)))
    ids[1::2] = ids[1::2].translate(bytes(range(128)) * 2)
    path.write_bytes(ids)
    os.truncate(path, 2 * count)
    return path


def cached(path: Path) -> Path:
    """Brings a file, or those below a folder, into the page cache."""
    for one in filter(Path.is_file, [path, *path.rglob("*")]):
        with one.open("rb") as file:
            while file.read(1 << 20):
                pass
    return path


# Peers. Their imports are not timed.


def peer_encoding(tokenizer: Path, size: int, script: str, chat: bool) -> Cost:
    from tokenizers import Tokenizer

    turn = "<|im_start|>{role}\n{content}<|im_end|>\n"
    chats = ("".join(turn.format(**message) for message in messages) for messages in conversations(size))
    texts = list(chats if chat else documents(size, script))
    batch = len(texts) * TEXT_BYTES // size + 1  # All at once would take 100 bytes for each token.

    def encode() -> None:
        loaded = Tokenizer.from_file(str(tokenizer))
        for start in range(0, len(texts), batch):
            loaded.encode_batch_fast(texts[start : start + batch], add_special_tokens=False)

    return cost_of(encode)


def peer_tokenizer(path: Path) -> Cost:
    from tokenizers import Tokenizer

    kept = []
    return cost_of(lambda: kept.append(Tokenizer.from_file(str(path))))


def sync(folder: Path) -> None:
    """Our files are on the disk when the wait ends, so the peers' must be too."""
    for path in folder.iterdir():
        with path.open() as file:
            os.fsync(file.fileno())


def peer_hub(config: Path, folder: Path, device: str) -> list[Cost]:
    """Of making, saving and loading a model."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, logging

    logging.disable_progress_bar()
    torch.zeros(1, device=device)
    models = []

    def make() -> None:
        with torch.device(device):
            models.append(GPT2LMHeadModel(GPT2Config.from_json_file(config)))
        models[0].lm_head.weight[0, 0].item()  # Waits for a GPU.

    def save() -> None:
        models.pop().save_pretrained(folder)
        sync(folder)

    def load() -> None:
        models.append(GPT2LMHeadModel.from_pretrained(folder).to(device))
        # On the CPU it only maps the file, so each weight is read once.
        sum(parameter.detach().sum() for parameter in models[0].parameters()).item()

    return [cost_of(work) for work in (make, save, load)]


def peer_checkpoint(size: int, folder: Path, device: str) -> Cost:
    import torch

    state = [torch.ones(size // 4 // 256, device=device) for _ in range(256)]
    folder.mkdir()

    def save() -> None:
        torch.save(state, folder / "state.pt")
        sync(folder)

    return cost_of(save)


@dataclass(frozen=True)
class Bench:
    """Each public method is a group of rows, at one scale."""

    build: Path
    device: str
    optimizer: str
    tokenizer_file: Path
    chat_tokenizer_file: Path
    alone: bool
    scratch: Path
    scale: int

    def help(self) -> Iterator[Row]:
        if self.scale == 1:
            yield Row("`gpt2 --help`", "", self._run("gpt2", help=True).whole)

    def tokenizer(self) -> Iterator[Row]:
        path = self.scratch / "tokenizer.json"
        apart(write_tokenizer, path, self.tokenizer_file, self.scale)
        (self.scratch / "word.txt").write_text("word")
        ours = self._tokenize(path, self.scratch / "word.txt")
        yield Row("Load a tokenizer", f"{50 * self.scale}k ids", ours, self._peer(peer_tokenizer, path))

    def text(self) -> Iterator[Row]:
        yield self._tokenizing("one text file", "text.txt")

    def rows(self) -> Iterator[Row]:
        yield self._tokenizing("JSONL rows", "rows.jsonl")

    def gzip(self) -> Iterator[Row]:
        yield self._tokenizing("gzipped rows", "rows.jsonl.gz")

    def chat(self) -> Iterator[Row]:
        yield self._tokenizing("conversations", "chat.jsonl")

    def cyrillic(self) -> Iterator[Row]:
        yield self._tokenizing("Cyrillic rows", "rows.jsonl", "Cyrillic")

    def chinese(self) -> Iterator[Row]:
        yield self._tokenizing("Chinese rows", "rows.jsonl", "Chinese")

    def input(self) -> Iterator[Row]:
        for job, name in (("text", "text.txt"), ("rows", "rows.jsonl")):
            apart(write_text, self.scratch / name, TEXT_BYTES * self.scale, "Python")
            flags = {"tokenizer": self.tokenizer_file, "input": self.scratch / name}
            run = self._train(model="tiny", sequence_length=128, **flags)
            yield Row(f"Open {job} with `--input`", self._text_size(), run.between(None, "training data"))

    def shards(self) -> Iterator[Row]:
        first = write_tokens(self.scratch / "shard0.bin", SHARD_TOKENS)
        for number in range(1, SHARDS * self.scale):
            os.link(first, self.scratch / f"shard{number}.bin")
        run = self._train(model="tiny", tokenizer=self.tokenizer_file, input_bin=self.scratch / "shard*.bin")
        yield Row("Open token files", f"{SHARDS * self.scale} × 200 MB", run.between(None, "training data"))

    def hub(self) -> Iterator[Row]:
        folder = self.scratch / "model"
        peers = self._peer(peer_hub, self._config(), folder, self.device) or [None] * 3
        shutil.rmtree(folder, ignore_errors=True)
        yield self._model_row("Make fresh weights", self._open(model=self._config()), peers[0])
        run = self._convert(model=self._config(), export_hf=folder)
        yield self._model_row("Export safetensors", run.between("model", "exported"), peers[1])
        yield self._model_row("Load safetensors", self._open(model=cached(folder)), peers[2])

    def llmc(self) -> Iterator[Row]:
        path = self.scratch / "model.bin"
        run = self._convert(model=self._config(), export_llmc=path)
        yield self._model_row("Export an llm.c file", run.between("model", "exported"))
        yield self._model_row("Load an llm.c file", self._open(llmc_filepath=cached(path)))

    def merge(self) -> Iterator[Row]:
        lora = {"lora_rank": 16, "lora_target_modules": "all-linear"}
        run = self._convert(model=self._config(), export_hf=self.scratch / "model", **lora)
        yield self._model_row("Merge adapters and export", run.between("model", "exported"))

    def checkpoint(self) -> Iterator[Row]:
        root = self.scratch / "run"
        flags = {"input_bin": write_tokens(self.scratch / "tokens.bin", 1 << 20), "optimizer": self.optimizer}
        run = self._train(model=self._config(), save=root, **flags)
        resumed = self._train(load=cached(root), num_iteration=2, **flags)
        size = sum(path.stat().st_size for path in root.rglob("*.safetensors"))
        shutil.rmtree(root)
        peer = self._peer(peer_checkpoint, size, root, self.device)
        yield self._model_row("Launch to the end of the first step", run.between(None, "step"))
        yield Row("Save a checkpoint", f"{size / 1e9:.1f} GB", run.between("step", "saved"), peer)
        yield Row("Resume, to the end of a step", f"{size / 1e9:.1f} GB", resumed.between(None, "step"))

    def validation(self) -> Iterator[Row]:
        shape = {"batch_size": 32, "sequence_length": 1024} if self.device == "cuda" else {}
        batches, tokens = VALIDATION_BATCHES * self.scale, write_tokens(self.scratch / "tokens.bin", 1 << 21)
        run = self._convert(model="d12", input_val_bin=tokens, val_max_steps=batches, **shape)
        yield Row("Validate GPT-2 124M", f"{batches} batches", run.between("model", "val loss"))

    def _run(self, program: str, **flags: object) -> Run:
        command = [str(self.build / program), *(f"--{name}={value}" for name, value in flags.items())]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
            lines = [(time.perf_counter() - start, line) for line in child.stdout or ()]
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            raise SystemExit(f"{' '.join(command)} failed:\n{''.join(line for _, line in lines)}")
        return Run(Cost(time.perf_counter() - start, usage.ru_maxrss / 1024), lines)

    def _train(self, **flags: object) -> Run:
        """Steps that are as small as can be."""
        steps = {"num_iteration": 1, "batch_size": 1, "sequence_length": 8}
        return self._run("gpt2", device=self.device, **steps | flags)

    def _convert(self, **flags: object) -> Run:
        return self._run("gpt2", device=self.device, num_iteration=0, **flags)

    def _open(self, **flags: object) -> Cost:
        """The best of three runs, since a virtual machine is slow to hand out memory that has lain idle."""
        return min((self._convert(**flags).whole for _ in range(3)), key=lambda cost: cost.seconds)

    def _tokenize(self, tokenizer: Path, path: Path) -> Cost:
        output = self.scratch / "tokens.bin"
        return self._run("infini_tokenize", tokenizer=tokenizer, input=path, output=output).whole

    def _tokenizing(self, what: str, name: str, script: str = "Python") -> Row:
        chat, size = name == "chat.jsonl", TEXT_BYTES * self.scale
        tokenizer = self.chat_tokenizer_file if chat else self.tokenizer_file
        apart(write_text, self.scratch / name, size, script)
        ours = self._tokenize(tokenizer, self.scratch / name)
        peer = self._peer(peer_encoding, tokenizer, size, script, chat)
        return Row(f"Tokenize {what}", self._text_size(), ours, peer)

    def _peer(self, function: Callable[..., Any], *args: object) -> Any:
        return None if self.alone else apart_once(function, *args)

    def _config(self) -> Path:
        path = self.scratch / "config.json"
        path.write_text(json.dumps({"model_type": "gpt2", **GPT2_SIZES[self.scale]}))
        return path

    def _text_size(self) -> str:
        return f"{TEXT_BYTES * self.scale // 10**6} MB"

    def _model_row(self, job: str, ours: Cost, peer: Cost | None = None) -> Row:
        return Row(job, PARAMETERS[self.scale], ours, peer)


apart_once = functools.cache(apart)  # Several forms of input hold the same texts.
GROUPS = [name for name in vars(Bench) if re.fullmatch("[a-z]+", name)]


def downloaded_tokenizer(model: str) -> Path | None:
    cache = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")) / "hub"
    return next(cache.glob(f"models--{model.replace('/', '--')}/snapshots/*/tokenizer.json"), None)


def print_row(row: Row) -> None:
    cells = [row.job, row.size]
    for cost in (row.ours, row.peer):
        cells += [f"{cost.seconds:.2f}", f"{cost.peak_mib:,.0f}"] if cost else ["", ""]
    cells.append(f"{row.peer.seconds / row.ours.seconds:.1f}" if row.peer else "")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--scale", type=int, choices=(1, 10), help="by default both")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--optimizer", default="adamw", help="with sgd, the large checkpoint fits in 12 GiB")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    models = {"tokenizer": "openai-community/gpt2", "chat_tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    for flag, model in models.items():
        path = downloaded_tokenizer(model)
        parser.add_argument(f"--{flag}", type=Path, default=path, help=f"the tokenizer.json of {model}")
    args = parser.parse_args()
    groups = args.groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(unknown)}")
    for flag in ["tokenizer"] + ["chat_tokenizer"] * ("chat" in groups):
        if getattr(args, flag) is None:
            parser.error(f"give --{flag}, or run: hf download {models[flag]} --include '*.json'")

    print("| Job | Size | Seconds | MiB | Peer's seconds | Peer's MiB | Ratio |\n" + "|---" * 7 + "|")
    settings = (args.build, args.device, args.optimizer, args.tokenizer, args.chat_tokenizer, args.alone)
    for group, scale in itertools.product(groups, [args.scale] if args.scale else [1, 10]):
        with tempfile.TemporaryDirectory() as folder:
            for row in getattr(Bench(*settings, Path(folder), scale), group)():
                print_row(row)


if __name__ == "__main__":
    main()
