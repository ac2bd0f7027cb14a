// Reads Hugging Face's tokenizer files. A setting that would change the ids and is not implemented is
// refused.

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/data/bpe_tokenizer.h"
#include "infini_train/data/utf8.h"
#include "infini_train/io/file.h"
#include "infini_train/io/json.h"

namespace infini_train::data {
namespace {

namespace fs = std::filesystem;
using io::Field;
using nlohmann::json;

constexpr int64_t kMaxTokenizerIds = 1 << 24;
// Every id up to the highest takes memory, so a small file must not claim a vast one.
constexpr int64_t kMaxUnusedIds = 1 << 18;
// Encoding recurses through them.
constexpr size_t kMaxPreTokenizers = 64;
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

void CheckSupported(bool supported, std::string_view what) {
  INFINI_CHECK(supported, "{} is not supported; only byte-level BPE, as in GPT-2, LLaMA 3 and Qwen, is",
               what);
}

std::string TypeOf(const json& part) { return part.at("type"); }

// The members of a Sequence, of any depth; a lone part; or nothing for null.
std::vector<const json*> PartsOf(const json& part, const char* members) {
  if (part.is_null()) return {};
  if (TypeOf(part) != "Sequence") return {&part};
  std::vector<const json*> parts;
  for (const json& member : part.at(members)) {
    std::ranges::copy(PartsOf(member, members), std::back_inserter(parts));
  }
  return parts;
}

int64_t IdLimit(const json& file) {
  const int64_t tokens =
      std::ssize(Field(Field(file, "model"), "vocab")) + std::ssize(Field(file, "added_tokens"));
  return std::min(tokens + kMaxUnusedIds, kMaxTokenizerIds);
}

int32_t ReadTokenId(const json& value, int64_t limit) {
  const std::optional<int64_t> id = io::AsCount(value);
  INFINI_CHECK(id && *id < limit, "the token id {} is outside 0 to {}", value.dump(), limit - 1);
  return static_cast<int32_t>(*id);
}

void SetToken(std::vector<std::string>& tokens, int32_t id, std::string bytes) {
  tokens.resize(std::max<size_t>(tokens.size(), id + 1));
  tokens[id] = std::move(bytes);
}

// The file spells a printable Latin-1 byte as itself, and the others as U+0100 onwards, in order. Empty for a
// token that is spelled otherwise, which text never turns into.
std::string SpellingToBytes(std::string_view spelling) {
  static const auto bytes_by_character = [] {
    std::unordered_map<char32_t, char> table;
    char32_t next = 0x100;
    for (char32_t byte = 0; byte < 0x100; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      table[printable ? byte : next++] = static_cast<char>(byte);
    }
    return table;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const auto found = bytes_by_character.find(PopCharacter(spelling));
    if (found == bytes_by_character.end()) return {};
    bytes += found->second;
  }
  return bytes;
}

// Older files write a merge as "a b", newer ones as ["a", "b"].
std::array<std::string, 2> ReadMergePair(const json& merge) {
  if (merge.is_array()) return merge;
  const std::string text = merge;
  const size_t space = text.find(' ');
  INFINI_CHECK(space != text.npos, "the merge {} is not a pair", merge.dump());
  return {text.substr(0, space), text.substr(space + 1)};
}

Bpe ReadBpeModel(const json& model, int64_t id_limit, Vocabulary& vocabulary) {
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "non-BPE");
  CheckSupported(type == "BPE", fmt::format("a {} model", type));
  for (const char* key : {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = Field(model, key);
    CheckSupported(value.is_null() || value == json(false) || value == 0 || value == json(""),
                   fmt::format("BPE with {}", key));
  }

  std::unordered_map<std::string_view, int32_t> ids(model.at("vocab").size());
  for (const auto& [spelling, value] : model.at("vocab").get_ref<const json::object_t&>()) {
    const int32_t id = ids[spelling] = ReadTokenId(value, id_limit);
    SetToken(vocabulary.tokens, id, SpellingToBytes(spelling));
  }
  std::vector<Bpe::Merge> merges;
  for (const json& merge : model.at("merges")) {
    const auto id_of = [&](const std::string& spelling) {
      const auto found = ids.find(spelling);
      INFINI_CHECK(found != ids.end(), "the merge {} has a token that is not in the vocabulary",
                   merge.dump());
      return found->second;
    };
    const auto [left, right] = ReadMergePair(merge);
    merges.push_back({id_of(left), id_of(right), id_of(left + right)});
  }
  Bpe bpe(vocabulary.tokens, merges, model.value("ignore_merges", false));
  CheckSupported(bpe.has_every_byte() || Field(model, "unk_token").is_null(),
                 "an unk_token for missing bytes");
  return bpe;
}

// Added tokens are matched before or after normalization, as each one says. Special ones never are.
std::vector<SplitStep> ReadAddedTokensAndNormalizer(const json& file, Vocabulary& vocabulary) {
  const std::vector<const json*> normalizers = PartsOf(Field(file, "normalizer"), "normalizers");
  for (const json* part : normalizers) {
    CheckSupported(TypeOf(*part) == "NFC", fmt::format("the {} normalizer", TypeOf(*part)));
  }
  AddedTokens raw;
  AddedTokens normalized;
  for (const json& token : Field(file, "added_tokens")) {
    const std::string text = token.at("content");
    const int32_t id = ReadTokenId(token.at("id"), IdLimit(file));
    SetToken(vocabulary.tokens, id, text);
    if (token.value("special", false)) {
      vocabulary.special_ids[text] = id;
    } else if (!text.empty()) {
      for (const char* key : {"lstrip", "rstrip", "single_word"}) {
        CheckSupported(!token.value(key, false), fmt::format("{} on the added token {}", key, text));
      }
      (token.value("normalized", true) ? normalized : raw).Add({text, id});
    }
  }
  if (normalizers.empty()) return {raw, normalized};
  return {raw, ComposeStep{}, normalized};
}

void ReadPreTokenizer(const json& pre_tokenizer, std::vector<SplitStep>& steps) {
  const std::vector<const json*> parts = PartsOf(pre_tokenizer, "pretokenizers");
  CheckSupported(!parts.empty(), "a tokenizer without a pre-tokenizer");
  INFINI_CHECK(parts.size() <= kMaxPreTokenizers, "{} pre-tokenizers are over the limit of {}", parts.size(),
               kMaxPreTokenizers);
  for (const json* part : parts) {
    const std::string type = TypeOf(*part);
    if (type == "ByteLevel") {
      if (part->value("add_prefix_space", true)) steps.emplace_back(PrefixSpaceStep{});
      if (part->value("use_regex", true)) steps.emplace_back(Regex(kGpt2Pattern));
    } else if (type == "Digits") {
      steps.emplace_back(Regex(part->value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"));
    } else {
      CheckSupported(type == "Split", fmt::format("the {} pre-tokenizer", type));
      const json& pattern = Field(part->at("pattern"), "Regex");
      CheckSupported(pattern.is_string() && part->at("behavior") == "Isolated",
                     "a Split that does not isolate the matches of a Regex");
      steps.emplace_back(Regex(pattern.get<std::string>()));
    }
    CheckSupported((type == "ByteLevel") == (part == parts.back()),
                   "a pre-tokenizer that does not end in ByteLevel");
  }
}

// What the post-processor puts before a single text.
std::vector<int64_t> ReadPromptPrefix(const json& post_processor, int64_t vocab_size) {
  std::vector<int64_t> prefix;
  for (const json* part : PartsOf(post_processor, "processors")) {
    if (TypeOf(*part) == "ByteLevel") continue;  // It only adjusts offsets.
    CheckSupported(TypeOf(*part) == "TemplateProcessing",
                   fmt::format("the {} post-processor", TypeOf(*part)));
    for (const json& item : part->at("single")) {
      if (item.contains("Sequence")) break;
      const std::string name = item.at("SpecialToken").at("id");
      for (const json& id : part->at("special_tokens").at(name).at("ids"))
        prefix.push_back(ReadTokenId(id, vocab_size));
    }
  }
  return prefix;
}

// The id of the config's bos_token or eos_token. GPT-2's config names neither, and a lone tokenizer.json has
// no config; then it is the first of `usual` that is a special token.
std::optional<int64_t> FindNamedToken(const json& config, const char* key, const Vocabulary& vocabulary,
                                      std::initializer_list<const char*> usual) {
  if (!config.contains(key)) {
    for (const char* name : usual) {
      if (vocabulary.special_ids.contains(name)) return vocabulary.special_ids.at(name);
    }
  }
  const json& token = Field(config, key);
  if (token.is_null()) return std::nullopt;
  const std::string name = token.is_object() ? token.at("content") : token;
  const auto found = std::ranges::find(vocabulary.tokens, name);
  INFINI_CHECK(found != vocabulary.tokens.end(), "the {} {} is not in the vocabulary", key, name);
  return found - vocabulary.tokens.begin();
}

std::optional<ChatStyle> ReadChatStyle(const fs::path& folder, const json& config) {
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    return RecognizeChatTemplate(io::ReadFile(file));
  }
  const json& source = Field(config, "chat_template");
  if (source.is_string()) return RecognizeChatTemplate(source.get<std::string>());
  for (const json& named : source) {
    if (named.at("name") == "default") return RecognizeChatTemplate(named.at("template").get<std::string>());
  }
  return std::nullopt;
}

// Puts the file's name on whatever goes wrong in `read`.
template <typename Read>
auto NamingFile(const fs::path& path, const Read& read) {
  try {
    return read();
  } catch (const json::exception& error) {
    Fail("{} does not have the layout that Hugging Face writes: {}", path.string(),
         io::JsonErrorReason(error));
  } catch (const Error& error) {
    Fail("{}: {}", path.string(), error.what());
  }
}

void ReadTokenizerConfig(const fs::path& folder, Vocabulary& vocabulary) {
  const fs::path path = folder / "tokenizer_config.json";
  const json config = fs::exists(path) ? io::ReadJson(path) : json();
  NamingFile(path, [&] {
    vocabulary.bos_id =
        FindNamedToken(config, "bos_token", vocabulary, {"<|begin_of_text|>", "<s>", "<|endoftext|>"});
    vocabulary.eos_id =
        FindNamedToken(config, "eos_token", vocabulary, {"<|end_of_text|>", "</s>", "<|endoftext|>"});
    vocabulary.chat_style = ReadChatStyle(folder, config);
  });
}

}  // namespace

std::shared_ptr<const Tokenizer> LoadTokenizer(const fs::path& path) {
  std::error_code unreadable;  // ReadJson reports it.
  const fs::path json_path = fs::is_directory(path, unreadable) ? path / "tokenizer.json" : path;
  const json file = io::ReadJson(json_path);
  Vocabulary vocabulary;
  std::vector<SplitStep> steps;
  Bpe bpe = NamingFile(json_path, [&] {
    Bpe model = ReadBpeModel(file.at("model"), IdLimit(file), vocabulary);
    steps = ReadAddedTokensAndNormalizer(file, vocabulary);
    ReadPreTokenizer(Field(file, "pre_tokenizer"), steps);
    vocabulary.prompt_prefix = ReadPromptPrefix(Field(file, "post_processor"), std::ssize(vocabulary.tokens));
    return model;
  });
  ReadTokenizerConfig(json_path.parent_path(), vocabulary);
  return std::make_shared<BpeTokenizer>(std::move(vocabulary), std::move(steps), std::move(bpe));
}

}  // namespace infini_train::data
