#pragma once

#include <cstdint>
#include <vector>

namespace infini_train::data {

// The target of a token that the loss leaves out.
inline constexpr int64_t kNoTarget = -100;

// One micro-batch on the host. Each vector holds `rows` sequences of `length` tokens.
struct Batch {
  int64_t rows = 0;
  int64_t length = 0;
  std::vector<int64_t> inputs;
  std::vector<int64_t> targets;
  // Each token's position within its own example; empty where every row is one unbroken sequence.
  std::vector<int64_t> positions;
  int64_t supervised_tokens = 0;
};

}  // namespace infini_train::data
