#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "infini_train/kernels/float8.h"

namespace infini_train {

// The same matrix twice: float8 products need their operands laid out along the dimension that they sum.
struct Factor {
  Tensor by_rows;
  Tensor by_columns;
};

// What float8 products keep for one linear layer from step to step.
class Float8Layer {
 public:
  static constexpr int64_t kRanges = 4;

  // `states` is (kRanges, 2).
  Float8Layer(std::string name, Tensor weight, const Tensor& states);

  // The weight's `values`, which are bfloat16, in E4M3. They are converted again only after a change.
  const Factor& Quantized(const Tensor& values);

  kernels::Float8Range input;
  kernels::Float8Range output;  // Of what a feed-forward network keeps of it.
  kernels::Float8Range output_grad;

 private:
  friend class Float8Scaling;

  std::string name_;
  Tensor weight_;
  kernels::Float8Range weight_range_;
  Factor copies_;
  // What they are copies of.
  std::weak_ptr<Storage> original_;
  uint64_t original_version_ = 0;
};

// The state behind a model's float8 products: see Note [Float8] in kernels/float8.h. An optimizer with the
// float8 option has one. Ops use it under Autocast(DType::kBFloat16, &scaling).
class Float8Scaling {
 public:
  // By name. Ops must be given these very handles. Those that are not matrices are ignored.
  Float8Scaling(const std::map<std::string, Tensor>& weights, Device device);

  // Call after each step. It makes what the step has seen the basis of the next one's units.
  void Advance();

  // Views of each layer's peaks, as "<weight's name>.float8_peaks": all that a resumed run needs.
  std::map<std::string, Tensor> State() const;
  // All peaks, and all that has been seen. Ranks with the same layers take its maximum before Advance.
  const Tensor& table() const { return table_; }

  // Null for a weight that this does not know.
  Float8Layer* Find(const Tensor& weight);
  // Frees a weight's float8 copies until its next use.
  void Release(const Tensor& weight);

 private:
  Tensor table_;  // (layers, Float8Layer::kRanges, 2)
  std::vector<Float8Layer> layers_;
};

}  // namespace infini_train
