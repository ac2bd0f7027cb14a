"""infini_tokenize beside Hugging Face's tokenizers."""

import json
import random
from pathlib import Path
from typing import Any

import text_support as support
from script_support import main
from text_support import tokenizers

BARE = "--add_special_tokens=false"


def load_reference(path: Path) -> Any:
    reference = tokenizers.Tokenizer.from_file(str(path))
    reference.encode_special_tokens = True  # Text that spells a special token stays text.
    reference.no_truncation()
    reference.no_padding()
    return reference


class IdsTest(support.TokenizeTestCase):
    def check(self, path: Path) -> None:
        """Short rows, and one file that is long enough to be cut up among threads."""
        reference = load_reference(path)
        rng = random.Random(1)
        texts = [support.awkward_text(rng, rng.randint(0, 12)) for _ in range(3000)]
        texts += ["a<|endoftext|>b <|im_end|><|eot_id|>", "a" * 5000, " " * 5000 + "x", "9" * 5000]
        encodings = reference.encode_batch_fast(texts, add_special_tokens=False)
        rows = self.write_rows([{"text": text} for text in texts])
        self.assert_same_ids(self.tokenize(path, rows, BARE), [id for row in encodings for id in row.ids])

        text = support.own_source()[:100_000] + support.awkward_text(rng, 30_000)
        expected = reference.encode(text, add_special_tokens=False).ids
        self.assert_same_ids(self.tokenize(path, self.write("long.txt", text), BARE), expected)

    def save(self, tokenizer: Any) -> Path:
        return self.write("tokenizer.json", tokenizer.to_str())

    def test_gpt2(self) -> None:
        self.check(support.download_tokenizer("openai-community/gpt2") / "tokenizer.json")

    def test_smollm2(self) -> None:
        self.check(support.download_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct") / "tokenizer.json")

    def test_qwen_style_with_stale_truncation_and_padding(self) -> None:
        tokenizer = support.qwen_style()
        tokenizer.enable_truncation(4)
        tokenizer.enable_padding(length=4)
        self.check(self.save(tokenizer))

    def test_llama3_style_with_tokens_that_no_merge_reaches(self) -> None:
        file = json.loads(support.llama3_style().to_str())
        del file["model"]["merges"][::7]
        self.check(self.write("tokenizer.json", json.dumps(file)))

    def test_prefix_space_and_added_tokens_that_span_words(self) -> None:
        tokenizer = support.qwen_style()
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.add_tokens(["the quick", "const std", "const std::", "caf\u00e9"])
        self.check(self.save(tokenizer))

    def test_a_file_longer_than_the_reading_window(self) -> None:
        tokenizer = support.llama3_style()
        text = support.awkward_text(random.Random(3), 10_000) * 200 + "end"
        self.assertGreater(len(text.encode()), 8 << 20)
        path = self.save(tokenizer)
        ids = self.tokenize(path, self.write("a.txt", text), BARE)
        self.assert_same_ids(ids, self.tokenize(path, self.write_rows([{"text": text}]), BARE))
        self.assertTrue(tokenizer.decode(ids) == text)

    def test_a_document_has_what_hugging_face_adds_and_then_the_eos(self) -> None:
        tokenizer = support.llama3_style()
        document = [*tokenizer.encode("Hello there").ids, tokenizer.token_to_id("<|end_of_text|>")]
        path = self.save(tokenizer)
        self.assertEqual(self.tokenize(path, self.write("a.txt", "Hello there")), document)
        self.assertEqual(self.tokenize(path, self.write_rows([{"text": "Hello there"}] * 2)), document * 2)

    def test_ids_above_65535(self) -> None:
        tokenizer = support.qwen_style()
        tokenizer.add_tokens([f"<{number}>" for number in range(66_000)])
        ids = self.tokenize(self.save(tokenizer), self.write("a.txt", "a<65999>"), BARE)
        self.assertEqual(ids, tokenizer.encode("a<65999>").ids)
        self.assertGreater(ids[1], 65535)


class MistakeTest(support.TokenizeTestCase):
    def test_a_failure_leaves_the_old_output(self) -> None:
        self.assertEqual(self.run_program(f"--input={self.write('a.txt', 'hello')}").returncode, 0)
        before = self.output.read_bytes()
        self.assert_refused("rows.jsonl:2:", f"--input={self.write_rows([{'text': 'a'}, {'body': 'b'}])}")
        self.assert_refused("empty.txt is empty", f"--input={self.write('empty.txt', '')}")
        self.assert_refused("absent.txt: no such file", f"--input={self.folder / 'absent.txt'}")
        self.assertEqual(self.output.read_bytes(), before)
        self.assertEqual(list(self.folder.glob("*.tmp*")), [])

    def test_the_input_is_never_overwritten(self) -> None:
        source = self.write("a.txt", "hello")
        self.assert_refused("is not an llm.c token file", f"--input={source}", f"--output={source}")
        self.assertEqual(source.read_text(), "hello")

    def test_wrong_flags(self) -> None:
        source = self.write("a.txt", "hello")
        self.assert_refused("--input and --output are required")
        self.assert_refused("put quotes around a glob", "--input", str(source), str(source))
        self.assert_refused("tokenizer.json: No such file", f"--input={source}", f"--tokenizer={self.folder}")


if __name__ == "__main__":
    main()
