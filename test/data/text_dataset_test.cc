#include <algorithm>

#include <zlib.h>

#include "infini_train/core/random.h"
#include "infini_train/data/corpus.h"
#include "infini_train/data/loader.h"
#include "infini_train/data/token_file.h"
#include "test/data/support.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::data {
namespace {

constexpr int64_t kEndOfText = ReadableTokenizer::kEos;

class TextDatasetTest : public testing::Test {
 protected:
  std::shared_ptr<const Dataset> OpenPath(const std::string& pattern, int64_t length) const {
    return OpenText(pattern, tokenizer, {.sequence_length = length, .vocab_size = tokenizer.vocab_size()});
  }
  std::shared_ptr<const Dataset> OpenRows(std::string_view rows, int64_t length = 100) const {
    return OpenPath(dir.Write("a.jsonl", rows), length);
  }

  static Batch Everything(const std::shared_ptr<const Dataset>& dataset) {
    return Loader(dataset, {.shuffle = false}).Load(0, dataset->size());
  }

  // The example in one row as text, with its supervised parts in brackets.
  std::string Show(std::string_view row) const {
    const Batch batch = Everything(OpenRows(row, 200));
    std::string text = tokenizer.Decode(Ids{batch.inputs[0]});
    for (int64_t i = 0, left = batch.supervised_tokens; left > 0; ++i) {
      const bool supervised = batch.targets[i] != kNoTarget;
      if (supervised && (i == 0 || batch.targets[i - 1] == kNoTarget)) text += '[';
      text += tokenizer.Decode(Ids{supervised ? batch.targets[i] : batch.inputs[i + 1]});
      if (supervised && batch.targets[i + 1] == kNoTarget) text += ']';
      left -= supervised;
    }
    return text;
  }

  std::filesystem::path WriteGzip(std::string_view name, std::string_view text) const {
    gzFile file = gzopen((dir / name).c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return dir / name;
  }

  TempDir dir;
  ReadableTokenizer tokenizer;
};

TEST_F(TextDatasetTest, TextFilesAreOneStreamWithEosAfterEach) {
  dir.Write("a.txt", "\xEF\xBB\xBFx\r\n");
  dir.Write("b.txt", "");
  WriteGzip("c.txt.gz", "yz");
  const Batch batch = Everything(OpenPath(dir / "*", 3));
  EXPECT_EQ(batch.inputs, (Ids{'x', '\r', '\n', kEndOfText, 'y', 'z'}));
  EXPECT_EQ(batch.targets, (Ids{'\r', '\n', kEndOfText, 'y', 'z', kEndOfText}));
  EXPECT_EQ(batch.positions, Ids{});
}

TEST_F(TextDatasetTest, TextLongerThanTheReadingWindowLosesNothing) {
  std::string text;
  while (text.size() < 9 << 20) text += "日本語のテキスト、 ";
  const auto dataset = OpenPath(dir.Write("a.txt", text), 28);
  ASSERT_EQ(dataset->size(), text.size() / 28);
  const Batch samples = Loader(dataset, {}).Load(0, 100);
  EXPECT_EQ(tokenizer.Decode(samples.inputs), text.substr(0, 2800));
}

TEST_F(TextDatasetTest, TextTrainsLikeItsTokenFile) {
  const auto path = dir.Write("a.txt", "Some text, long enough for a few sequences.");
  TokenFileWriter writer(dir / "a.bin", tokenizer.vocab_size());
  TokenizeCorpus(io::Glob(path), tokenizer, {}, {.on_text = [&](auto ids) { writer.Append(ids); }});
  writer.Commit();
  const auto tokens = OpenTokenFiles(dir / "a.bin", {.sequence_length = 5, .vocab_size = 257});
  EXPECT_EQ(Everything(tokens).targets, Everything(OpenPath(path, 5)).targets);
  EXPECT_EQ(tokens->fingerprint(), OpenPath(path, 5)->fingerprint());
}

TEST_F(TextDatasetTest, UnusableTextIsNamed) {
  EXPECT_ERROR(OpenPath(dir.Write("a.txt", "one\ncaf\xE9 two"), 2), "a.txt:2: the byte 0xe9 is not UTF-8");
  EXPECT_ERROR(OpenPath(dir.Write("a.txt", "one\xE2\x82"), 2), "a.txt:1: the byte 0xe2 is not UTF-8");
  EXPECT_ERROR(OpenPath(dir.Write("a.txt", "one"), 4), "a.txt is too short");
  EXPECT_ERROR(OpenPath(dir.path(), 4), "Is a directory");
  const std::string zipped = io::ReadFile(WriteGzip("b.gz", "some text"));
  EXPECT_ERROR(OpenPath(dir.Write("b.gz", zipped.substr(0, 15)), 2), "b.gz: its gzip data is truncated");
  EXPECT_ERROR(OpenText(dir / "a.txt", tokenizer, {.sequence_length = 2, .vocab_size = 100}), "the id 111");
  dir.Write("a.json", R"({"text": "two"})");
  EXPECT_ERROR(OpenPath(dir / "a.*", 2), "both plain text and JSON rows");
}

TEST_F(TextDatasetTest, RowsReadTheSameHoweverTheyWereSaved) {
  const std::string clean = "{\"text\": \"a}\\\"\"}\n{\"text\": \"cd\"}\n";
  const std::string expected = OpenRows(clean)->fingerprint();
  for (const char* variant : {
           "\xEF\xBB\xBF{\"text\": \"a}\\\"\"}\r\n\r\n  \r\n{\"text\": \"cd\"}",
           "[{\"text\": \"a}\\\"\"},{\"text\": \"cd\", \"messages\": null}]",
           "[\n  {\"id\": [1, {}],\n   \"text\": \"a}\\\"\"\n  },\n  {\"text\": \"\\u0063d\"}\n]\n",
           "{\r\n  \"text\": \"a}\\\"\"\r\n}\r\n\xEF\xBB\xBF{\n  \"text\": \"cd\"\n}\n",
       }) {
    EXPECT_EQ(OpenRows(variant)->fingerprint(), expected) << variant;
  }
  EXPECT_EQ(OpenPath(WriteGzip("a.jsonl.gz", clean), 100)->fingerprint(), expected);
  EXPECT_EQ(OpenPath(dir.Write("no_extension", clean), 100)->fingerprint(), expected);
  EXPECT_NE(OpenRows("{\"text\": \"a}\\\"\"}\n{\"text\": \"ce\"}\n")->fingerprint(), expected);
}

TEST_F(TextDatasetTest, ABadRowIsNamedByFileAndLine) {
  const auto open_with_third_line = [&](const std::string& row) {
    OpenRows("{\"text\": \"ab\"}\n\n" + row + "\n{\"text\": \"cd\"}\n");
  };
  EXPECT_ERROR(open_with_third_line(R"({"text": "no brace")"), "a.jsonl:3: invalid JSON");
  EXPECT_ERROR(open_with_third_line(R"({"text": "no quote})"), "a.jsonl:3: invalid JSON");
  EXPECT_ERROR(open_with_third_line(R"("bare")"), "a.jsonl:3: expected a row");
  EXPECT_ERROR(open_with_third_line(R"({"text": 3})"), "a.jsonl:3: \"text\" must be a string");
  EXPECT_ERROR(open_with_third_line(R"({"completion": "a"})"), "a.jsonl:3: \"prompt\" must be a string");
  EXPECT_ERROR(open_with_third_line(R"({"q": "a", "r": "b"})"), R"(this one has "q", "r")");
  EXPECT_ERROR(open_with_third_line(R"({"messages": []})"), "a.jsonl:3: \"messages\" must be a list");
  EXPECT_ERROR(open_with_third_line(R"({"messages": [{"role": "user", "content": "a"}]})"),
               "a.jsonl:3: a conversation needs a chat template");
  EXPECT_ERROR(OpenRows("[\n{\"text\": \"ab\"},\n{\n\"text\": oops\n}\n]"), "a.jsonl:4: invalid JSON");
  EXPECT_ERROR(OpenRows("[\n{\"text\": \"ab\"},\n"), "a.jsonl:3: the file is truncated");
  EXPECT_ERROR(OpenRows("\n{\"text\": \"" + std::string(70 << 20, 'a')), "a.jsonl:2: a row, or text without");
}

TEST_F(TextDatasetTest, RowsWithoutAChatTemplateSuperviseTheAnswerAndItsEos) {
  tokenizer = ReadableTokenizer({.prompt_prefix = {ReadableTokenizer::kBos}});
  EXPECT_EQ(Show(R"({"text": "ab"})"), "<|begin_of_text|>[ab<|endoftext|>]");
  EXPECT_EQ(Show(R"({"prompt": "1+1=", "completion": "2"})"), "<|begin_of_text|>1+1=[2<|endoftext|>]");
  EXPECT_EQ(Show(R"({"instruction": "Add", "input": "1 1", "output": "2", "text": "unused"})"),
            "<|begin_of_text|>### Instruction:\nAdd\n\n### Input:\n1 1\n\n### Response:\n[2<|endoftext|>]");
}

TEST_F(TextDatasetTest, EveryLayoutOfAConversationGivesTheSameExample) {
  tokenizer = ReadableTokenizer({.chat_style = ChatStyle{ChatStyle::Layout::kChatMl}});
  for (
      const char* row : {
          R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"},)"
          R"( {"role": "assistant", "content": [{"type": "text", "text": "A"}], "tool_calls": null}]})",
          R"({"system": "S", "conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]})",
          R"({"system": "S", "instruction": "Q", "input": "", "output": "A"})",
          R"({"prompt": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}],)"
          R"( "completion": [{"role": "assistant", "content": "A"}]})",
      }) {
    EXPECT_EQ(Show(row),
              "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ<|im_end|>\n"
              "<|im_start|>assistant\n[A<|im_end|>]");
  }
}

TEST_F(TextDatasetTest, EveryAnswerIsSupervisedUnlessTheRowSaysOtherwise) {
  tokenizer = ReadableTokenizer({.chat_style = ChatStyle{ChatStyle::Layout::kChatMl}});
  EXPECT_EQ(Show(R"({"history": [["Q", "A"]], "instruction": "R", "input": "I", "output": "B"})"),
            "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n[A<|im_end|>]\n"
            "<|im_start|>user\nR\n\nI<|im_end|>\n<|im_start|>assistant\n[B<|im_end|>]");
  for (
      const char* row : {
          R"({"messages": [{"role": "assistant", "content": "A", "weight": 0}, {"from": "gpt", "value": "B"}]})",
          R"({"messages": [{"from": "gpt", "value": "A", "weight": false}, {"from": "gpt", "value": "B", "weight": 1.0}]})",
          R"({"prompt": [{"from": "gpt", "value": "A"}], "completion": [{"from": "gpt", "value": "B"}]})",
      }) {
    EXPECT_EQ(Show(row), "<|im_start|>assistant\nA<|im_end|>\n<|im_start|>assistant\n[B<|im_end|>]");
  }
  EXPECT_ERROR(Show(R"({"messages": [{"from": "gpt", "value": "A", "weight": "0"}]})"), "\"weight\" must be");
  EXPECT_ERROR(Show(R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})"), "\"tool_calls\" is not");
}

TEST_F(TextDatasetTest, PackedExamplesRestartTheirPositionsAndNeverPredictEachOther) {
  const Batch batch =
      Everything(OpenRows(R"({"prompt": "ab", "completion": "c"} {"text": "defghi"} {"text": "jk"})", 7));
  EXPECT_EQ(batch.inputs, (Ids{'a', 'b', 'c', 'j', 'k', 0, 0, 'd', 'e', 'f', 'g', 'h', 'i', 0}));
  EXPECT_EQ(batch.targets, (Ids{kNoTarget, 'c', kEndOfText, 'k', kEndOfText, kNoTarget, kNoTarget, 'e', 'f',
                                'g', 'h', 'i', kEndOfText, kNoTarget}));
  EXPECT_EQ(batch.positions, (Ids{0, 1, 2, 0, 1, 0, 1, 0, 1, 2, 3, 4, 5, 0}));
  EXPECT_EQ(batch.supervised_tokens, 10);
}

TEST_F(TextDatasetTest, AnEosWithTheIdOfPaddingIsStillTrained) {
  tokenizer = ReadableTokenizer({.eos_id = 0});
  const Batch batch = Everything(OpenRows(R"({"prompt": "a", "completion": "b"})", 3));
  EXPECT_EQ(batch.inputs, (Ids{'a', 'b', 0}));
  EXPECT_EQ(batch.targets, (Ids{'b', 0, kNoTarget}));
}

TEST_F(TextDatasetTest, TruncatedAndDroppedExamplesAreCounted) {
  const std::string late_answer = R"({"prompt": "abcde", "completion": "f"})";
  const auto dataset = OpenRows(late_answer + R"({"prompt": "abcd", "completion": "ef"} {"text": ""})", 4);
  EXPECT_EQ(Everything(dataset).targets, (Ids{kNoTarget, kNoTarget, kNoTarget, 'e'}));
  EXPECT_EQ(
      dataset->summary(),
      "3 examples, 1 supervised tokens, 1 sequences of 4 (0% padding); 1 truncated; 1 dropped because the "
      "answer starts after 4 tokens (raise --sequence_length); 1 dropped for having no answer or text");
  EXPECT_ERROR(OpenRows(late_answer, 4), "a.jsonl leaves nothing to train on: 1 examples; 1 dropped");
}

TEST_F(TextDatasetTest, PackingKeepsEveryTargetOfRandomRows) {
  constexpr int64_t kLength = 37;
  const RandomKey key(6);
  std::string rows;
  int64_t expected_targets = 0;
  for (int i = 0; i < 5000; ++i) {
    const int64_t size = 1 + key.Bits(i) % (i % 2 == 0 ? 100 : 15);
    const std::string text(size, 'x');
    rows += i % 2 == 0 ? fmt::format(R"({{"text": "{}"}})", text)
                       : fmt::format(R"({{"prompt": "{0}", "completion": "{0}"}})", text);
    expected_targets += size + i % 2;
  }
  const Batch batch = Everything(OpenRows(rows, kLength));
  EXPECT_EQ(batch.supervised_tokens, expected_targets);
  EXPECT_EQ(std::ranges::count(batch.targets, kEndOfText), 5000);
  EXPECT_LT(std::ranges::count(batch.inputs, 0), batch.inputs.size() / 10);
  for (int64_t i = 0; i < batch.rows * kLength; ++i) {
    ASSERT_TRUE(batch.positions[i] == 0 ||
                (i % kLength > 0 && batch.positions[i] == batch.positions[i - 1] + 1));
  }
  for (int64_t row = 0; row < batch.rows; ++row) {
    ASSERT_LT(std::ranges::count(std::span(batch.targets).subspan(row * kLength, kLength), kNoTarget),
              kLength);
  }
}

}  // namespace
}  // namespace infini_train::data
