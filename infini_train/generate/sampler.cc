#include "infini_train/generate/sampler.h"

#include <cmath>

#include "infini_train/ops/copy.h"

namespace infini_train::generate {

using kernels::DrawState;

void CheckSamplerOptions(const SamplerOptions& options) {
  const auto [temperature, top_k, top_p, penalty] = options;
  INFINI_CHECK(temperature >= 0 && std::isfinite(temperature), "the temperature must be 0 or more, not {}",
               temperature);
  INFINI_CHECK(top_k >= 0, "top_k must be 0 or more, not {}", top_k);
  INFINI_CHECK(top_p > 0 && top_p <= 1, "top_p must be above 0 and at most 1, not {}", top_p);
  INFINI_CHECK(penalty > 0 && std::isfinite(penalty), "repetition_penalty must be positive, not {}", penalty);
}

Sampler::Sampler(const SamplerOptions& options, const std::vector<Text>& texts, int64_t vocabulary,
                 Device device, int64_t first_draw)
    : options_(options), read_(first_draw) {
  CheckSamplerOptions(options);
  const int64_t rows = std::ssize(texts);
  std::vector<DrawState> states;
  states.reserve(rows);
  for (const Text& text : texts) states.push_back({text.key, first_draw});
  states_ = Tensor::FromHost(states.data(), {rows, sizeof(DrawState)}, DType::kUInt8, device);
  if (options.repetition_penalty == 1) return;

  std::vector<uint8_t> seen(rows * vocabulary);
  for (int64_t row = 0; row < rows; ++row) {
    for (const int64_t id : texts[row].ids) {
      INFINI_CHECK(id >= 0 && id < vocabulary, "the id {} is outside the vocabulary of {}", id, vocabulary);
      seen[row * vocabulary + id] = 1;
    }
  }
  seen_ = Tensor::FromHost(seen.data(), {rows, vocabulary}, DType::kBool, device);
}

void Sampler::Draw(const Tensor& logits, const Tensor& ids, const Tensor& positions) const {
  CheckSameDevice("sample", {states_, logits, ids, positions});
  const int64_t rows = states_.size(0);
  INFINI_CHECK(logits.rank() == 2 && logits.size(0) == rows &&
                   (!seen_.defined() || seen_.shape() == logits.shape()) && ids.numel() == rows &&
                   positions.numel() == rows,
               "[sample] logits of shape {} and ids of shape {} do not match {} texts", logits.shape(),
               ids.shape(), rows);
  kernels::sample(logits.device(), {ids, positions, states_, seen_,
                                    logits.stride(1) == 1 ? logits : Contiguous(logits), options_});
}

std::vector<std::vector<int64_t>> Sampler::Read() {
  const Tensor on_host = To(states_, Device::Cpu());
  const std::span states(static_cast<const DrawState*>(on_host.data()), on_host.size(0));
  INFINI_CHECK(states[0].draws - read_ <= kMostUnread, "[sample] more than {} draws went unread",
               kMostUnread);
  std::vector<std::vector<int64_t>> tokens(states.size());
  for (; read_ < states[0].draws; ++read_) {
    for (size_t row = 0; row < states.size(); ++row)
      tokens[row].push_back(states[row].recent[read_ % kMostUnread]);
  }
  return tokens;
}

}  // namespace infini_train::generate
