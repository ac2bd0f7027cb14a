"""The ids that infini_tokenize gives conversations, beside Transformers' apply_chat_template."""

import importlib.util
import json
import random
from pathlib import Path
from typing import Any

import text_support as support
from script_support import main, require

transformers = require("transformers")

ROLES = [
    ["user", "assistant"],
    ["system", "user", "assistant"],
    ["user", "assistant", "user", "assistant"],
    ["user", "assistant", "assistant"],
    ["user", "system", "assistant", "user"],
    ["assistant"],
]


def conversations() -> list[list[dict[str, str]]]:
    rng = random.Random(2)

    def message(role: str) -> dict[str, str]:
        text, thought = (support.awkward_text(rng, rng.randint(0, 6)) for _ in range(2))
        choices = [{"content": text}, {"content": f"\n\n{text} \n"}]
        if role == "user":
            choices.append({"content": f"<tool_response>{text}</tool_response>"})
        if role == "assistant":
            choices.append({"content": f"<think>\n{thought}\n</think>\n\n{text}"})
            choices.append({"content": text, "reasoning_content": f"\nhm{thought}\n"})
        return {"role": role, **rng.choice(choices)}

    return [[message(role) for role in roles] for roles in ROLES * 40]


class ChatTest(support.TokenizeTestCase):
    def published_template(self, name: str) -> str:
        """TRL ships the templates of models whose own files need a licence to download."""
        trl = importlib.util.find_spec("trl")
        if trl is None or trl.origin is None:
            self.skipTest("trl is not installed")
        return (Path(trl.origin).parent / "chat_templates" / f"{name}.jinja").read_text()

    def check(self, folder: Path, reference: Any) -> None:
        chats = conversations()
        expected = reference.apply_chat_template(chats, return_dict=False)
        rows = self.write_rows([{"messages": chat} for chat in chats])
        self.assert_same_ids(self.tokenize(folder, rows), [id for chat in expected for id in chat])

    def check_family(self, tokenizer: Any, templates: list[str], **special_tokens: str) -> None:
        reference = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special_tokens)
        for name in templates:
            reference.chat_template = self.published_template(name)
            reference.save_pretrained(self.folder / name)
            with self.subTest(name):
                self.check(self.folder / name, reference)

    def test_smollm2(self) -> None:
        folder = support.download_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
        self.check(folder, transformers.PreTrainedTokenizerFast.from_pretrained(folder))

    def test_llama3(self) -> None:
        self.check_family(
            support.llama3_style(),
            ["llama3", "llama3_1", "llama3_2"],
            bos_token="<|begin_of_text|>",
            eos_token="<|eot_id|>",
        )

    def test_qwen(self) -> None:
        templates = ["qwen2", "qwen2_base", "qwen2_5", "qwen2_5_v2", "qwen2_5_base", "qwen3", "qwen3_v2"]
        templates += ["qwen3_instruct_2507", "qwen3_instruct_2507_v2", "qwen3_thinking_2507"]
        self.check_family(support.qwen_style(), templates, eos_token="<|im_end|>")

    def test_a_modified_template_is_refused(self) -> None:
        folder = support.download_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
        template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
        self.write("tokenizer.json", (folder / "tokenizer.json").read_text())
        rows = self.write_rows([{"messages": conversations()[0]}])

        self.write("chat_template.jinja", "\ufeff" + template.replace("\n", "\r\n") + "\r\n")
        self.assertEqual(self.tokenize(self.folder, rows), self.tokenize(folder, rows))
        self.write("chat_template.jinja", template.replace("helpful", "terse"))
        self.assert_refused("unknown or modified", f"--tokenizer={self.folder}", f"--input={rows}")


if __name__ == "__main__":
    main()
