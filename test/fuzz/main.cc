// fuzz --target=NAME [libFuzzer's flags] CORPUS_FOLDER, or INPUT_FILE... to replay those.

#include <algorithm>
#include <filesystem>

#include "infini_train/core/error.h"
#include "infini_train/io/file.h"
#include "test/fuzz/target.h"

namespace fuzz = infini_train::fuzz;

namespace {

const fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// libFuzzer ignores flags that start with two dashes.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::vector<std::string> arguments(*argv, *argv + *argc);
  for (const fuzz::Target* target : fuzz::kTargets) {
    if (std::ranges::count(arguments, fmt::format("--target={}", target->name)) > 0) chosen = target;
  }
  INFINI_CHECK(chosen != nullptr, "--target must name one of those in test/fuzz/target.h");
  if (const std::filesystem::path corpus = arguments.back(); is_directory(corpus)) {
    for (int number = 0; const std::string& seed : chosen->seeds())
      infini_train::io::WriteFile(corpus / fmt::format("seed-{}", number++), seed);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  if (seed % 3 != 0) return LLVMFuzzerMutate(data, size, max_size);
  auto* const bytes = reinterpret_cast<char*>(data);
  return fuzz::Mutate({bytes, size}, infini_train::RandomKey(seed)).copy(bytes, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::Try(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}
