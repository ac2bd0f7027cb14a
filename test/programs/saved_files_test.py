"""Files as Windows and editors save them give the clean file's result, or a message that names the cause."""

import json
import unittest
from collections.abc import Iterator
from pathlib import Path

from program_support import GPT2, ProgramTestCase


def resavings(path: Path) -> Iterator[str]:
    """Saves the file in each way in turn, and then as it was."""
    text = path.read_text()
    for name, variant in [
        ("with a byte order mark and CRLF", "\ufeff" + text.replace("\n", "\r\n")),
        ("with CR and no last line end", text.strip().replace("\n", "\r")),
        ("with blank lines", "\n" + text.replace("\n", "\n \t\n")),
    ]:
        path.write_bytes(variant.encode())
        yield f"{path.name} {name}"
    path.write_text(text)


class SavedFilesTest(ProgramTestCase):
    def test_every_file_of_a_run(self) -> None:
        self.train(tokenizer=self.write_tokenizer(), export_hf="model", num_iteration=0)
        self.train(model="model", lora_rank=2, lora_save_path="adapter", num_iteration=2)
        weights = (self.folder / "model/model.safetensors").rename(self.folder / "model/shard.safetensors")
        header = json.JSONDecoder().raw_decode(weights.read_bytes()[8:].decode("latin-1"))[0]
        index = {"weight_map": {name: weights.name for name in header if name != "__metadata__"}}
        questions = [{"ctx": "the", "endings": ["a", "b b"], "label": label} for label in (0, 0, 1)]
        files = [
            self.folder / "model/config.json",
            self.folder / "model/tokenizer.json",
            self.folder / "adapter/adapter_config.json",
            self.write("model/model.safetensors.index.json", json.dumps(index, indent=1)),
            self.write("model/generation_config.json", '{\n"eos_token_id": [3, 4]\n}\n'),
            self.write("model/tokenizer_config.json", '{\n"eos_token": "the"\n}\n'),
            self.write("rows.jsonl", '{"text": "the cat"}\n{"prompt": "a", "completion": "b"}\n'),
            self.write("prompts.txt", "the cat\nsat\n"),
            self.write("questions.jsonl", "\n".join(map(json.dumps, questions))),
            self.write("flags.txt", "--input_val=rows.jsonl\n# Remark\n--temperature=0\n--text_length=3\n"),
        ]
        flags = dict(model="model", lora_load_path="adapter", num_iteration=0, flagfile="flags.txt")
        flags |= dict(prompt_file="prompts.txt", input_choices="questions.jsonl")
        clean = self.succeed(flags)
        self.assertEqual([list(line)[1] for line in clean.metrics], ["val_loss", "accuracy"])
        for path in files:
            for way in resavings(path):
                run = self.succeed(flags)
                self.assertEqual((run.output, run.metrics), (clean.output, clean.metrics), way)
            text = path.read_text()
            path.write_text(text, encoding="utf-16")
            self.assert_mistake(flags, path.name, "UTF-8")
            path.write_text(text)

    def test_plain_text_keeps_its_line_ends_and_says_so(self) -> None:
        for text in (b"one\ntwo\n" * 9, b"one\r\ntwo\r\n" * 9):
            run = self.train(input_bin=None, input=self.write("text.txt", b"\xef\xbb\xbf" + text))
            self.assertEqual(
                run.losses, self.train(input_bin=self.write_tokens("text.bin", [*text, 256])).losses
            )
            self.assertEqual("text.txt has CR in its line ends" in run.log, b"\r" in text)

    def test_no_line_of_a_flag_file_is_passed_over(self) -> None:
        for line in ["--save run", "--sav=run", "save=run", "--flagfile=/dev/null"]:
            self.assert_mistake(self.training | dict(flagfile=self.write("flags.txt", line)), line[2:5])
        self.write("flags.txt", "--num_iteration=0 \n  --model=absent\n")
        process = self.execute([str(GPT2), "--flagfile", "flags.txt", "--model=tiny"])
        self.assertIn("the preset tiny", process.stderr)


if __name__ == "__main__":
    unittest.main()
