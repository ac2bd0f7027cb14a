#pragma once

#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "infini_train/core/random.h"

// Fuzz targets for the parsers. tools/fuzz.sh runs them under libFuzzer, and fuzz_test.cc runs them briefly.
namespace infini_train::fuzz {

struct Target {
  std::string_view name;
  // Inputs that `use` accepts.
  std::vector<std::string> (*seeds)();
  // Parses any bytes, and uses the result as the programs would. It may refuse them, but only with an Error.
  void (*use)(std::string_view input);
};

extern const Target kSafetensors, kLlmc, kIdx, kTokenizer, kCheckpoint, kRendezvous;
inline const std::vector<const Target*> kTargets = {&kSafetensors, &kLlmc,       &kIdx,
                                                    &kTokenizer,   &kCheckpoint, &kRendezvous};

// The message with which the target refuses the input; empty if it accepts it. Any exception is a fault, and
// so is memory for tensors out of all proportion to the input.
std::string Try(const Target& target, std::string_view input);

// Makes a broken promise a fault.
void Require(bool holds, std::source_location place = std::source_location::current());

// One change of a kind that byte mutations are slow to find, such as a size at the edge of its type.
std::string Mutate(std::string input, RandomKey key);

}  // namespace infini_train::fuzz
