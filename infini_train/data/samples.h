#pragma once

#include <span>
#include <vector>

#include "infini_train/core/tensor.h"

namespace infini_train::data {

// The parts of an example, such as an image and its label, or of a batch of examples.
using Sample = std::vector<Tensor>;

// Examples of any kind, by index: PyTorch's Dataset. A DataLoader calls it from other threads.
class SampleDataset {
 public:
  virtual ~SampleDataset() = default;

  virtual int64_t size() const = 0;
  virtual Sample Get(int64_t index) const = 0;
  // Stacks each part of the examples. Override it to pad them, or to fetch many at once.
  virtual Sample GetBatch(std::span<const int64_t> indices) const;
};

// Example i is entry i of each tensor.
class TensorDataset : public SampleDataset {
 public:
  explicit TensorDataset(Sample tensors);

  int64_t size() const override { return tensors_[0].size(0); }
  Sample Get(int64_t index) const override;
  Sample GetBatch(std::span<const int64_t> indices) const override;

 private:
  Sample tensors_;
};

}  // namespace infini_train::data
