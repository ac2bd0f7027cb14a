#pragma once

#include <optional>

#include "infini_train/models/config.h"
#include "infini_train/models/language_model.h"
#include "infini_train/models/rope.h"
#include "infini_train/nn/layers.h"

// A decoder-only transformer with norms before each branch: GPT-2, LLaMA and Qwen by configuration.
namespace infini_train::models {

// What backward computes again rather than keep.
enum class Recomputation {
  kNone,
  kSelective,  // The MLPs' hidden values, which are about half of all that is kept.
  kFull,       // All but each block's input.
};

// "none", "selective" or "full".
Recomputation ParseRecomputation(std::string_view name);

// What each block needs to know about a forward pass.
struct Pass {
  Tensor packed_positions;
  std::optional<RopeAngles> angles;
  Recomputation recomputation = Recomputation::kNone;
  KvCache* cache = nullptr;
  // Whether each row is one more token after those in the cache. Then the kernels' number is much of the
  // cost.
  bool is_step = false;
  PassDropout dropout;
};

// The residual stream is `sum + branch`. The next norm does that addition, in the same pass.
struct Residual {
  Tensor sum;
  Tensor branch;
};

class SelfAttention : public nn::Module {
 public:
  explicit SelfAttention(const TransformerConfig& config);
  virtual Tensor Forward(const Tensor& x, const Pass& pass) const;
  // A decode step's Forward of norm(x), with the norm in the first product's kernel.
  Residual Step(const nn::Norm& norm, const Residual& x, const Pass& pass) const;

 private:
  // All that follows the first product.
  Tensor Attend(Tensor qkv, const Pass& pass) const;

  int64_t head_size_;
  int64_t group_;  // Query heads for each key head.
  nn::Child<nn::Linear> qkv_, out_;
  nn::Child<nn::Norm> q_norm_, k_norm_;
};

class Mlp : public nn::Module {
 public:
  explicit Mlp(const TransformerConfig& config);
  virtual Tensor Forward(const Tensor& x, const Pass& pass) const;
  // As SelfAttention's.
  Residual Step(const nn::Norm& norm, const Residual& x) const;

 private:
  Activation activation_;
  nn::Child<nn::Linear> up_, down_;  // For SwiGLU, `up` holds the gate's rows and then the value's.
};

class Block : public nn::Module {
 public:
  explicit Block(const TransformerConfig& config);
  Residual Forward(const Residual& x, const Pass& pass) const;

 private:
  nn::Child<nn::Norm> attention_norm_;
  nn::Child<SelfAttention> attention_;
  nn::Child<nn::Norm> mlp_norm_;
  nn::Child<Mlp> mlp_;
};

class Transformer : public LanguageModel {
 public:
  explicit Transformer(const TransformerConfig& config);

  // Logits of shape (batch, length, vocabulary).
  Tensor Forward(const Tokens& tokens) const { return head_(Features(tokens)); }
  Tensor Loss(const Tokens& tokens, const Tensor& targets, Reduction reduction) const override;
  Tensor NextTokenLogits(const Tensor& ids) const override;
  Tensor LogitsAt(const Tokens& tokens, const Tensor& places) const override;

  // The units of a forward pass, which a pipeline runs apart.
  Pass PassOver(const Tokens& tokens) const;
  Residual Embed(const Tokens& tokens) const;
  Residual RunBlock(int64_t index, const Residual& x, const Pass& pass) const;
  Tensor Normalize(const Residual& x) const { return norm_(x.sum, x.branch).out; }
  // The end of LogitsAt.
  Tensor Logits(const Residual& x, const Tensor& places) const;
  const nn::Child<nn::Classifier>& head() const { return head_; }

  Recomputation recomputation() const { return recomputation_; }
  void set_recomputation(Recomputation recomputation) { recomputation_ = recomputation; }

  const TransformerConfig& config() const { return config_; }
  int64_t max_length() const override { return config_.max_length; }
  double TrainingFlopsPerToken(int64_t length) const override;

 private:
  Residual RunBlocks(const Tokens& tokens) const;
  Tensor Features(const Tokens& tokens) const { return Normalize(RunBlocks(tokens)); }

  TransformerConfig config_;
  Recomputation recomputation_ = Recomputation::kNone;
  std::optional<RopeTable> rope_;
  nn::Child<nn::Embedding> tokens_, positions_;
  nn::Child<nn::ModuleList<Block>> blocks_;
  nn::Child<nn::Norm> norm_;
  nn::Child<nn::Classifier> head_;
};

}  // namespace infini_train::models
