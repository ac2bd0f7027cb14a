#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "infini_train/data/chat_style.h"

namespace infini_train::data {

// What a tokenizer knows besides how to split text.
struct Vocabulary {
  std::vector<std::string> tokens;  // The bytes of each id.
  std::unordered_map<std::string, int64_t> special_ids;
  std::optional<int64_t> bos_id;
  std::optional<int64_t> eos_id;
  std::vector<int64_t> prompt_prefix;   // What the model expects before any text: its BOS, or nothing.
  std::optional<ChatStyle> chat_style;  // Empty for a model without a chat template.
};

// Turns text into ids and back. Immutable, so threads may share one.
class Tokenizer {
 public:
  // About as much text as is worth handing to a thread.
  static constexpr size_t kChunkBytes = 32 << 10;

  virtual ~Tokenizer() = default;

  // The bare ids of UTF-8 text. Text that spells a special token stays text. Long text uses all threads.
  std::vector<int64_t> Encode(std::string_view text) const;
  // The same after the model's prefix, which is a BOS for LLaMA 3 and nothing for GPT-2 or Qwen.
  std::vector<int64_t> EncodePrompt(std::string_view text) const;
  // Raw bytes, which may end inside a character: see StreamDecoder. A model's embedding can have more rows
  // than its tokenizer has tokens, and such ids decode to nothing.
  std::string Decode(std::span<const int64_t> ids) const;

  // The first place at or after `from` where the text can be cut without changing its ids, whatever may
  // follow it; npos if there is none.
  virtual size_t FindCut(std::string_view text, size_t from) const;

  virtual bool can_encode() const { return true; }
  int64_t vocab_size() const { return std::ssize(vocabulary_.tokens); }
  std::optional<int64_t> bos_id() const { return vocabulary_.bos_id; }
  std::optional<int64_t> eos_id() const { return vocabulary_.eos_id; }
  const Vocabulary& vocabulary() const { return vocabulary_; }

 protected:
  explicit Tokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}

 private:
  // Encodes valid UTF-8 on the calling thread.
  virtual std::vector<int64_t> EncodeChunk(std::string_view text) const = 0;

  Vocabulary vocabulary_;
};

// A byte-level BPE from a Hugging Face tokenizer.json, or the folder that holds one. Special tokens and the
// chat template come from the files beside it.
std::shared_ptr<const Tokenizer> LoadTokenizer(const std::filesystem::path& path);

// llm.c's tokenizer file has no merges, so this one only decodes.
std::shared_ptr<const Tokenizer> LoadLlmcTokenizer(const std::filesystem::path& path);

// An id for each byte, and 256 for the end of a text.
std::shared_ptr<const Tokenizer> ByteTokenizer();

}  // namespace infini_train::data
