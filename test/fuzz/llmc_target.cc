// llm.c's token, tokenizer, GPT-2 and LLaMA 3 files, and nanoGPT's bare tokens.

#include <bit>
#include <numeric>

#include "infini_train/data/token_file.h"
#include "infini_train/data/tokenizer.h"
#include "infini_train/models/export.h"
#include "infini_train/models/llmc.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/models.h"

namespace infini_train::fuzz {
namespace {

using io::LlmcHeader;
using io::LlmcMagic;

std::vector<std::string> LlmcSeeds() {
  const TempDir dir;
  std::vector<std::string> seeds;
  for (const int64_t vocab_size : {1 << 16, 1 << 17}) {
    data::TokenFileWriter writer(dir / "tokens", vocab_size);
    writer.Append(std::vector<int64_t>(70, vocab_size - 256));
    writer.Commit();
    seeds.push_back(io::ReadFile(dir / "tokens"));
  }
  seeds.push_back(seeds[0].substr(sizeof(LlmcHeader)));

  models::Transformer gpt2(LeastGpt2());
  gpt2.Initialize();
  models::ExportLlmc(gpt2, FreshSource(gpt2.config()), dir / "gpt2");
  seeds.push_back(io::ReadFile(dir / "gpt2"));

  // Nothing here writes the other two kinds.
  seeds.push_back(std::string(LlmcHeader{LlmcMagic::kTokenizer, 2, {3, 2}}.bytes()) + "\1a\2\xC3\xA9\3end");
  const LlmcHeader llama = {LlmcMagic::kLlama3,
                            models::kLlmcBFloat16Version,
                            {2, 3, 1, 1, 1, 2, 1, 1, std::bit_cast<int32_t>(1e-5F), 500000, 1}};
  seeds.push_back(std::string(llama.bytes()) + std::string(2 * (34 + 6 * 24), '\x3C'));
  return seeds;
}

// A mutated header seldom fits its body, so this gives it one that does.
void FitGpt2Body(const std::filesystem::path& path) {
  const LlmcHeader header = io::ReadLlmcHeader(io::MappedFile(path), LlmcMagic::kGpt2);
  const models::TransformerConfig config = models::LlmcGpt2Config(header);
  const int64_t values =
      models::Transformer(config).ParameterCount() + models::LlmcPaddingRows(header) * config.width;
  if (values < 0 || values > 20'000) return;
  resize_file(path, sizeof(header) + values * (header.version == models::kLlmcBFloat16Version ? 2 : 4));
}

void UseLlmcModel(const std::filesystem::path& path, LlmcMagic magic) try {
  UseModel(models::OpenLlmcModel(path));
} catch (const Error&) {
  if (magic != LlmcMagic::kGpt2) throw;
  FitGpt2Body(path);
  UseModel(models::OpenLlmcModel(path));
}

void UseLlmc(std::string_view input) {
  const Unpacked folder("");
  const std::filesystem::path path = folder.Put("file.bin", input);
  const std::optional<LlmcMagic> magic = io::FindLlmcMagic(input);
  if (magic == LlmcMagic::kGpt2 || magic == LlmcMagic::kLlama3) return UseLlmcModel(path, *magic);
  if (magic == LlmcMagic::kTokenizer) {
    const auto tokenizer = data::LoadLlmcTokenizer(path);
    std::vector<int64_t> ids(tokenizer->vocab_size() + 1);
    std::iota(ids.begin(), ids.end(), 0);
    return Require(tokenizer->Decode(ids).size() < input.size() && tokenizer->eos_id() < ids.back());
  }
  const data::TokenFile tokens(path);
  Require(2 * tokens.size() <= std::ssize(input));
  for (int64_t i = 0; i < tokens.size(); ++i) Require(tokens[i] >= 0);
}

}  // namespace

const Target kLlmc = {"llmc", LlmcSeeds, UseLlmc};

}  // namespace infini_train::fuzz
