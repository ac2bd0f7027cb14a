"""Texts and scores beside Transformers', of small random models and of real ones."""

import json
import math
import random
import re
import subprocess
from pathlib import Path
from typing import Any

from model_support import ModelTestCase
from reference_models import DEVICES, download, load, random_model, torch, transformers
from script_support import BUILD, ROOT, Flags, main

GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Any of them must stop a text. They are so many that some beams end early.
EOS_IDS = list(range(3, 131, 12))


def lively(name: str) -> Any:
    """Its weights are so large that each token changes what follows."""
    return random_model(name, initializer_range=0.4, eos_token_id=EOS_IDS, bos_token_id=1)


def their_ids(model: Any, prompt: list[int], flags: Flags) -> list[int]:
    settings = {name: value for name, value in flags.items() if name != "text_length"}
    ids = torch.tensor([prompt])
    text = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=flags["text_length"],
        do_sample=False,
        **settings,
    )[0, len(prompt) :].tolist()
    stops = torch.tensor(model.generation_config.eos_token_id).view(-1).tolist()
    return text[:-1] if text[-1] in stops else text


class GenerationTestCase(ModelTestCase):
    def write_rows(self, rows: list[Any]) -> Path:
        path = self.folder / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def output(self, flags: Flags) -> str:
        result = self.start({"temperature": 0} | flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def our_ids(self, prompts: list[str], flags: Flags) -> list[list[int]]:
        rows = self.write_rows([{"prompt": prompt} for prompt in prompts])
        lines = self.output(flags | {"prompt_file": rows}).split("\n")[:-1]
        return [json.loads(line)["continuation_ids"] for line in lines]

    def assert_same_texts(
        self, folder: Path, model: Any, prompts: dict[str, list[int]], flags: Flags
    ) -> None:
        expected = [their_ids(model, ids, flags) for ids in prompts.values()]
        for device in DEVICES:
            with self.subTest(folder=folder, device=device, **flags):
                self.assertEqual(
                    self.our_ids(list(prompts), flags | dict(model=folder, device=device)), expected
                )


class SmallModelTest(GenerationTestCase):
    """Without a tokenizer, the ids of a text are its bytes."""

    def test_greedy_and_beam_texts_equal_transformers(self) -> None:
        prompts = {
            text: list(text.encode()) for text in ["a", "Once upon a time, long ago", "two\nlines", "zz"]
        }
        for name in ["gpt2", "llama3", "qwen3"]:
            model = lively(name)
            folder = self.save(model, name)
            for flags in [
                {},
                dict(repetition_penalty=1.7),
                dict(num_beams=4),
                dict(num_beams=3, length_penalty=2.0, repetition_penalty=1.3),
                dict(num_beams=2, length_penalty=-0.5),
            ]:
                self.assert_same_texts(folder, model, prompts, flags | dict(text_length=18))

    def test_tensor_and_pipeline_ranks_give_the_same_texts(self) -> None:
        model, prompts = lively("qwen2"), ["a", "Once upon a time", "zz"]
        ranks = dict(model=self.save(model), nthread_per_process=4, tensor_parallel=2, pipeline_parallel=2)
        for flags in [dict(text_length=12, repetition_penalty=1.2), dict(text_length=12, num_beams=3)]:
            expected = [their_ids(model, list(prompt.encode()), flags) for prompt in prompts]
            self.assertEqual(self.our_ids(prompts, flags | ranks | dict(sequence_parallel="true")), expected)
        sampling = dict(text_length=12, temperature=1, top_p=0.9)
        self.assertEqual(
            self.our_ids(prompts, sampling | ranks),
            self.our_ids(prompts, sampling | dict(model=ranks["model"])),
        )

    def test_a_text_file_gives_each_lines_own_continuation(self) -> None:
        flags = dict(model=self.save(lively("llama")), text_length=9)
        prompts = self.folder / "prompts.txt"
        prompts.write_bytes(b"\xef\xbb\xbfone\r\n\r\n two and more\r\n3")
        alone = [self.output(flags | dict(prompt=prompt)) for prompt in ["one", " two and more", "3"]]
        self.assertEqual(self.output(flags | dict(prompt_file=prompts, batch_size=2)), "".join(alone))

    def test_stop_ids_and_the_samplers_flags(self) -> None:
        flags = dict(model=self.save(random_model("gpt2", initializer_range=0.4)), text_length=12)
        [greedy] = self.our_ids(["ab"], flags)
        stopped = self.our_ids(["ab"], flags | dict(stop_ids=f"130, {greedy[5]}"))
        self.assertEqual(stopped, [greedy[: greedy.index(greedy[5])]])
        self.assertEqual(self.our_ids(["ab"], flags | dict(temperature=5, top_p=1e-6)), [greedy])
        self.assertNotEqual(*self.our_ids(["ab", "ab"], flags | dict(temperature=5, top_p=0.9)))

    def test_multiple_choice_accuracy_and_perplexity(self) -> None:
        model, rng = lively("llama"), random.Random(0)

        def words(longest: int) -> str:
            return "".join(rng.choices("abcdefg", k=rng.randint(1, longest)))

        def losses(context: str, ending: str) -> Any:
            ids = torch.tensor(list(f"{context} {ending}".encode())[-46:])
            each = torch.nn.functional.cross_entropy(
                model(ids[None, :-1]).logits[0], ids[1:], reduction="none"
            )
            return each[-len(ending) - 1 :].detach()

        rows, agreements = [], 0
        for index in range(60):
            context, endings = words(50), [words(6) for _ in range(2 + index % 3)]
            scores = [losses(context, ending) for ending in endings]
            label = int(torch.stack([score.mean() for score in scores]).argmin())
            agreements += label == torch.stack([score.sum() for score in scores]).argmin()
            rows.append({"ctx": context, "endings": endings, "label": label if index % 2 else str(label)})
        flags = dict(model=self.save(model), input_choices=self.write_rows(rows))
        for device in DEVICES:
            [scores] = self.run_program(flags | dict(device=device))
            self.assertEqual(scores, dict(step=0, accuracy=int(agreements) / 60, accuracy_norm=1))

        flags = dict(model=flags["model"], input_val_bin=self.token_file, batch_size=2, sequence_length=23)
        perplexity = self.output(flags | dict(val_max_steps=1)).split("perplexity ")[1]
        self.assertAlmostEqual(math.log(float(perplexity)), self.reference_loss(model), delta=1e-4)

    def test_mistakes(self) -> None:
        model = self.save(lively("gpt2"))
        good = {"prompt": "a", "ctx": "a", "endings": ["b", "c"], "label": 0}
        for flag, bad, phrase in [
            ("prompt_file", {"text": "a"}, '"prompt"'),
            ("prompt_file", {"prompt": "a" * 46}, "context of 45"),
            ("prompt_file", {"prompt": "é"}, "vocabulary of 131"),
            ("input_choices", good | {"label": ""}, '"label"'),
            ("input_choices", good | {"endings": ["b"]}, '"endings"'),
            ("input_choices", good | {"endings": ["b", "c" * 45]}, "context of 45"),
        ]:
            self.assert_refused({"model": model, flag: self.write_rows([good, bad])}, "rows.jsonl:2", phrase)
        for flags, phrase in [
            (dict(top_p=0), "top_p"),
            (dict(repetition_penalty=0), "repetition_penalty"),
            (dict(num_beams=2, top_k=5), "does not sample"),
            (dict(num_beams=10**6), "beams"),
            (dict(length_penalty=2), "--num_beams"),
            (dict(stop_ids="1,x"), "--stop_ids"),
            (dict(system_prompt="b"), "--chat"),
            (dict(prompt_file="b"), "not both"),
            (dict(quantize="int4"), "int8"),
            (dict(quantize="int8", export_hf=self.folder / "out"), "no export"),
        ]:
            self.assert_refused(dict(model=model, prompt="a") | flags, phrase)


class RealModelTest(GenerationTestCase):
    def test_greedy_and_beam_texts_equal_transformers(self) -> None:
        for name in [GPT2, SMOLLM]:
            folder = download(name)
            model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
            texts = ["The old lighthouse keeper climbed the stairs and", "def fibonacci(n):"]
            prompts = {text: tokenizer(text).input_ids for text in texts}
            self.assert_same_texts(folder, model, prompts, dict(text_length=16))
            self.assert_same_texts(
                folder, model, {texts[0]: prompts[texts[0]]}, dict(text_length=12, num_beams=3)
            )

    def test_a_conversation_remembers_its_turns(self) -> None:
        folder = download(SMOLLM)
        model, tokenizer = load(folder), transformers.AutoTokenizer.from_pretrained(folder)
        lines = ["My cat is called Barnacle.", "What is my cat called?"]
        chat, expected = [dict(role="system", content="Be brief.")], ""
        for line in lines:
            chat.append(dict(role="user", content=line))
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            answer = tokenizer.decode(their_ids(model, prompt, dict(text_length=10)))
            chat.append(dict(role="assistant", content=answer))
            expected += answer + "\n"
        flags = [
            "--chat",
            "--system_prompt=Be brief.",
            "--num_iteration=0",
            "--temperature=0",
            "--text_length=10",
        ]
        command = [str(BUILD / "llama3"), f"--model={folder}", "--dtype=float32", *flags]
        result = subprocess.run(
            command, input="\r\n\n".join(lines), capture_output=True, text=True, timeout=600
        )
        self.assertEqual((result.returncode, result.stdout), (0, expected), result.stderr)

    def test_int8_keeps_gpt2s_perplexity(self) -> None:
        flags = dict(
            model=download(GPT2), input_val=ROOT / "docs/models.md", sequence_length=256, val_max_steps=1
        )
        exact, rounded = (
            float(re.findall(r"perplexity (\S+)", self.output(flags | dict(quantize=kind)))[0])
            for kind in ["none", "int8"]
        )
        self.assertNotEqual(exact, rounded)
        self.assertLess(rounded / exact, 1.01)


if __name__ == "__main__":
    main()
