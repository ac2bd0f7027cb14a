#pragma once

#include <optional>

#include "infini_train/nn/module.h"
#include "infini_train/ops/linear_weights.h"
#include "infini_train/ops/loss.h"
#include "infini_train/ops/norm.h"

namespace infini_train::nn {

struct LinearOptions {
  bool bias = true;
  // Of the starting weights. By default they have the variance of PyTorch's, 1 / (3 inputs).
  std::optional<double> stddev;
  // For a layer that packs several, the outputs of each: see Parameter::hidden_rows.
  std::vector<int64_t> parts;
};

class Linear : public Module {
 public:
  Linear(int64_t inputs, int64_t outputs, const LinearOptions& options = {});

  virtual Tensor Forward(const Tensor& x) const;

  // What Forward multiplies by, for an op that fuses the layer with others. Nothing if Forward does more.
  virtual std::optional<LinearWeights> Weights() const;

  // (outputs, inputs)
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  // Shares another layer's parameters.
  explicit Linear(const std::vector<Parameter>& weight_and_bias);

 private:
  Tensor weight_;
  Tensor bias_;
};

// A table of vectors. Rows are padded to a multiple of `row_multiple`, for a tied Classifier's sake.
class Embedding : public Module {
 public:
  Embedding(int64_t rows, int64_t width, double stddev = 1, int64_t row_multiple = 1);

  virtual Tensor Forward(const Tensor& ids) const;

  int64_t rows() const { return rows_; }

 protected:
  // Shares another layer's weight.
  explicit Embedding(const Parameter& weight);

 private:
  int64_t rows_;
  Tensor weight_;
};

// The linear layer, without bias, that scores many classes. Products are fastest on round sizes, so its
// weight has padding rows, which neither of its results shows.
class Classifier : public Module {
 public:
  static constexpr int64_t kRowMultiple = 128;

  Classifier(int64_t inputs, int64_t classes, double stddev);
  // Shares the embedding's weight.
  explicit Classifier(const Embedding& tied);

  virtual Tensor Forward(const Tensor& x) const;
  // The cross-entropy of Forward's logits, which are never all held at once.
  virtual Tensor Loss(const Tensor& x, const Tensor& targets, Reduction reduction) const;

  int64_t classes() const { return classes_; }
  // (classes and padding, inputs)
  const Tensor& weight() const { return weight_; }
  // Goes on with a copy of the weight, which can then change apart from a tied embedding.
  void Untie() { weight_ = UntieParameter(weight_); }
  // Makes Loss take these classes for one of several ranks' shares.
  void set_shard(ClassShard shard) { shard_ = std::move(shard); }

 protected:
  // Shares another layer's weight.
  explicit Classifier(const Parameter& weight);

  CrossEntropyOptions LossOptions(Reduction reduction) const { return {reduction, classes_, shard_}; }

 private:
  int64_t classes_;
  Tensor weight_;
  std::optional<ClassShard> shard_;
};

// LayerNorm, with a bias, or RMSNorm, without.
class Norm : public Module {
 public:
  explicit Norm(int64_t width, NormOptions options = {});

  Tensor Forward(const Tensor& x) const { return Forward(x, {}).out; }
  Normed Forward(const Tensor& x, const Tensor& branch) const {
    return AddNorm(x, branch, weight_, bias_, options_);
  }

  const NormOptions& options() const { return options_; }
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 private:
  NormOptions options_;
  Tensor weight_;
  Tensor bias_;
};

// Children named "0", "1", and so on.
template <typename T>
class ModuleList : public Module {
 public:
  template <typename... Args>
  explicit ModuleList(int64_t count, const Args&... args) {
    for (int64_t i = 0; i < count; ++i) items_.push_back(AddChild<T>(std::to_string(i), args...));
  }

  const Child<T>& operator[](int64_t index) const { return items_.at(index); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<Child<T>> items_;
};

}  // namespace infini_train::nn
