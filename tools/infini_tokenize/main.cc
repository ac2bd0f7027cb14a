// Tokenizes text once, into a file that training maps instead of holding it in memory.

#include <filesystem>
#include <iostream>

#include <gflags/gflags.h>

#include "infini_train/core/error.h"
#include "infini_train/core/progress.h"
#include "infini_train/data/corpus.h"
#include "infini_train/data/token_file.h"
#include "infini_train/io/file.h"
#include "infini_train/io/llmc_header.h"
#include "tools/common/program.h"

DEFINE_string(tokenizer, "", "A tokenizer.json or its folder. Default: an id for each byte");
DEFINE_string(input, "", "Text, JSONL or JSON, plain or gzipped; or a quoted glob of such files");
DEFINE_string(output, "", "The llm.c token file to write");
DEFINE_bool(add_special_tokens, true,
            "Put the model's BOS, if it expects one, before each document and its EOS after");

namespace infini_train {
namespace {

// Only a token file is replaced, so that a slip in --output cannot destroy the input or a model.
void CheckOutputIsReplaceable(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return;
  const io::MappedFile file(path);
  const auto magic = io::FindLlmcMagic(file.bytes());
  INFINI_CHECK(file.bytes().empty() || magic == io::LlmcMagic::kTokens16 || magic == io::LlmcMagic::kTokens32,
               "{} exists and is not an llm.c token file; remove it or choose another --output",
               path.string());
}

void Tokenize() {
  INFINI_CHECK(!FLAGS_input.empty() && !FLAGS_output.empty(),
               "--input and --output are required; see --help");
  CheckOutputIsReplaceable(FLAGS_output);
  ShowProgress(&std::cerr);
  const auto tokenizer =
      FLAGS_tokenizer.empty() ? data::ByteTokenizer() : data::LoadTokenizer(FLAGS_tokenizer);

  // The input is listed first, or a glob could match the output's temporary file.
  const std::vector<std::filesystem::path> inputs = io::Glob(FLAGS_input);
  data::TokenFileWriter writer(FLAGS_output, tokenizer->vocab_size());
  bool has_prompts = false;
  data::TokenizeCorpus(inputs, *tokenizer, {.add_special_tokens = FLAGS_add_special_tokens},
                       {.on_text = [&](std::span<const int64_t> ids) { writer.Append(ids); },
                        .on_row =
                            [&](const data::Example& example) {
                              writer.Append(example.ids);
                              has_prompts |= !example.divisible;
                            }});
  INFINI_CHECK(writer.size() > 0, "{} is empty", FLAGS_input);
  writer.Commit();

  fmt::print("wrote {} tokens to {}\n", writer.size(), FLAGS_output);
  if (has_prompts) {
    fmt::print(stderr,
               "note: a token file trains on prompts too; for a loss on answers only, train with --input\n");
  }
}

}  // namespace
}  // namespace infini_train

int main(int argc, char** argv) {
  return infini_train::RunProgram(argc, argv,
                                  "infini_tokenize --tokenizer DIR --input FILE --output FILE.bin",
                                  "infini_tokenize/", infini_train::Tokenize);
}
