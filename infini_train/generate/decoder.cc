#include "infini_train/generate/decoder.h"

#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/shape.h"

namespace infini_train::generate {

Decoder::Decoder(const models::LanguageModel& model, int64_t rows, int64_t capacity)
    : model_(model), cache_{rows, capacity} {
  INFINI_CHECK(rows > 0 && capacity > 0 && capacity <= model.max_length(),
               "[decoder] cannot hold {} rows of {} tokens for a model with a context of {}", rows, capacity,
               model.max_length());
  const Device device = model.device();
  step_ = {.ids = Zeros({rows, 1}, DType::kInt64, device),
           .positions = Zeros({rows, 1}, DType::kInt64, device)};
}

Tensor Decoder::Prefill(const std::vector<std::span<const int64_t>>& prompts) {
  // Prompts are packed without padding, in passes that are long enough to fill a GPU.
  constexpr int64_t kTokensPerPass = 8192;
  const auto upload = [&](const Ids& values, const Shape& shape) {
    return Tensor::FromVector(values, shape, ids().device());
  };
  std::vector<Tensor> logits;
  Ids last_positions(cache_.rows);
  for (int64_t row = 0; row < std::ssize(prompts);) {
    Ids packed, positions, ends;
    cache_.prompts.clear();
    for (; row < std::ssize(prompts) && std::ssize(packed) < kTokensPerPass; ++row) {
      const int64_t length = std::ssize(prompts[row]);
      INFINI_CHECK(row < cache_.rows && length > 0 && length <= cache_.capacity,
                   "[decoder] prompt {}, of {} tokens, does not fit {} rows of {}", row, length, cache_.rows,
                   cache_.capacity);
      cache_.prompts.push_back({row, length});
      packed.insert(packed.end(), prompts[row].begin(), prompts[row].end());
      for (int64_t i = 0; i < length; ++i) positions.push_back(i);
      ends.push_back(std::ssize(packed) - 1);
      last_positions[row] = length - 1;
    }
    const Shape shape = {1, std::ssize(packed)};
    logits.push_back(model_.LogitsAt({.ids = upload(packed, shape),
                                      .positions = ends.size() > 1 ? upload(positions, shape) : Tensor(),
                                      .cache = &cache_},
                                     upload(ends, {std::ssize(ends)})));
  }
  cache_.prompts.clear();
  CopyInto(positions(), Tensor::FromVector(last_positions, positions().shape()));
  return logits.size() == 1 ? logits[0] : Cat(logits, 0);
}

Tensor Decoder::Step() {
  return model_.LogitsAt({.ids = ids(), .positions = positions(), .cache = &cache_}, {});
}

void Decoder::Branch(const std::vector<int32_t>& parents, int64_t length) {
  const int64_t rows = cache_.rows, capacity = cache_.capacity;
  std::vector<int32_t> owners(rows * capacity);
  for (int32_t row = 0; row < rows; ++row) {
    const int32_t parent = parents.at(row);
    for (int64_t i = 0; i < capacity; ++i)
      owners[row * capacity + i] = i >= length       ? row
                                   : owners_.empty() ? parent
                                                     : owners_[parent * capacity + i];
  }
  owners_ = std::move(owners);
  if (!cache_.owners.defined())
    cache_.owners = Tensor::Empty({rows, capacity}, DType::kInt32, ids().device());
  CopyInto(cache_.owners, Tensor::FromVector(owners_, {rows, capacity}));
}

}  // namespace infini_train::generate
