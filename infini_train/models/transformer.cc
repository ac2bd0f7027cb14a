#include "infini_train/models/transformer.h"

#include <cmath>

#include "infini_train/autograd/saved.h"
#include "infini_train/models/kv_cache.h"
#include "infini_train/nn/decoding.h"
#include "infini_train/ops/ops.h"

namespace infini_train::models {
namespace {

NormOptions NormOf(const TransformerConfig& config) { return {config.norm, config.norm_epsilon}; }

nn::LinearOptions IntoBranch(const TransformerConfig& config, bool bias, std::vector<int64_t> parts) {
  return {bias, config.init_stddev, std::move(parts)};
}

// The stream sums two branches per layer, so each starts smaller, as in GPT-2.
nn::LinearOptions OutOfBranch(const TransformerConfig& config, bool bias) {
  return {bias, config.init_stddev / std::sqrt(2.0 * config.layers)};
}

// A swapped-in layer has a Forward of its own, which a fused op would bypass.
template <typename Layer>
bool IsPlain(const Layer& layer) {
  return typeid(layer) == typeid(Layer);
}

Tensor Project(const nn::Child<nn::Linear>& layer, const Tensor& x, const Pass& pass) {
  return pass.is_step ? nn::Decode(*layer, x) : layer(x);
}

Tensor PositionsOf(const Tokens& tokens) {
  return tokens.positions.defined() ? tokens.positions
                                    : Arange(tokens.ids.size(1), DType::kInt64, tokens.ids.device());
}

Residual Recomputed(const nn::Child<Block>& block, const Residual& x, const Pass& pass) {
  std::vector<Tensor> parameters;
  for (const nn::Parameter& parameter : block->Parameters()) parameters.push_back(parameter.value);
  const auto forward = [block, pass](const std::vector<Tensor>& in) {
    const Residual out = block(Residual{in[0], in[1]}, pass);
    return std::vector{out.sum, out.branch};
  };
  const std::vector<Tensor> out = Recompute(forward, {x.sum, x.branch}, parameters);
  return {out[0], out[1]};
}

}  // namespace

Recomputation ParseRecomputation(std::string_view name) {
  if (name == "none") return Recomputation::kNone;
  if (name == "selective") return Recomputation::kSelective;
  INFINI_CHECK(name == "full", "'{}' is no kind of recomputation; use none, selective or full", name);
  return Recomputation::kFull;
}

SelfAttention::SelfAttention(const TransformerConfig& config)
    : head_size_(config.head_size), group_(config.heads / config.kv_heads) {
  const int64_t q = config.heads * head_size_;
  const int64_t kv = config.kv_heads * head_size_;
  // In Transformers, only GPT-2 has the three as one matrix.
  const auto parts = config.family == "gpt2" ? std::vector{q + 2 * kv} : std::vector{q, kv, kv};
  qkv_ = AddChild<nn::Linear>("qkv", config.width, q + 2 * kv, IntoBranch(config, config.qkv_bias, parts));
  out_ = AddChild<nn::Linear>("out", config.heads * head_size_, config.width,
                              OutOfBranch(config, config.attention_out_bias));
  if (config.qk_norm) {
    q_norm_ = AddChild<nn::Norm>("q_norm", head_size_, NormOf(config));
    k_norm_ = AddChild<nn::Norm>("k_norm", head_size_, NormOf(config));
  }
}

Tensor SelfAttention::Forward(const Tensor& x, const Pass& pass) const {
  return Attend(Project(qkv_, x, pass), pass);
}

Residual SelfAttention::Step(const nn::Norm& norm, const Residual& x, const Pass& pass) const {
  const Normed qkv = nn::Decode(*qkv_, norm, x.sum, x.branch);
  return {qkv.sum, Attend(qkv.out, pass)};
}

Tensor SelfAttention::Attend(Tensor qkv, const Pass& pass) const {
  const int64_t batch = qkv.size(0), length = qkv.size(1);
  qkv = Reshape(qkv, {batch, length, -1, head_size_});
  const int64_t kv_heads = qkv.size(2) / (group_ + 2);
  if (q_norm_) {
    const std::vector<Tensor> parts = Split(qkv, {group_ * kv_heads, kv_heads, kv_heads}, 2);
    qkv = Cat({q_norm_(parts[0]), k_norm_(parts[1]), parts[2]}, 2);
  }
  Tensor mixed;
  if (pass.is_step) {
    mixed = pass.cache->Of(*this, qkv, kv_heads)
                .Attend(qkv, pass.packed_positions, pass.angles, pass.cache->owners);
  } else {
    if (pass.angles) qkv = Rope(qkv, kv_heads, *pass.angles);
    if (pass.cache != nullptr) pass.cache->StorePrompts(*this, qkv, kv_heads);
    mixed = pass.dropout.Attend(qkv, kv_heads, pass.packed_positions);
  }
  return Project(out_, Reshape(mixed, {batch, length, -1}), pass);
}

Mlp::Mlp(const TransformerConfig& config) : activation_(config.activation) {
  const std::vector parts(config.activation == Activation::kSwiGlu ? 2 : 1, config.mlp_width);
  up_ = AddChild<nn::Linear>("up", config.width, config.mlp_width * std::ssize(parts),
                             IntoBranch(config, config.mlp_bias, parts));
  down_ = AddChild<nn::Linear>("down", config.mlp_width, config.width, OutOfBranch(config, config.mlp_bias));
}

Tensor Mlp::Forward(const Tensor& x, const Pass& pass) const {
  if (pass.is_step) return nn::Decode(*down_, Activate(nn::Decode(*up_, x), activation_));
  const bool selective = pass.recomputation == Recomputation::kSelective;
  const std::optional<LinearWeights> up = up_->Weights(), down = down_->Weights();
  if (!selective && up && down) return FeedForward(x, *up, activation_, *down);
  std::optional<autograd::Rebuildable> rebuilt_hidden, rebuilt_active;
  const Tensor hidden = up_(x);
  if (selective) rebuilt_hidden.emplace(hidden, [this, x = autograd::Saved(x)] { return up_(*x); });
  const Tensor active = Activate(hidden, activation_);
  // As in FeedForward, a gated MLP always makes this again.
  if (selective || activation_ == Activation::kSwiGlu) {
    rebuilt_active.emplace(
        active, [this, hidden = autograd::Saved(hidden)] { return Activate(*hidden, activation_); });
  }
  return down_(active);
}

Residual Mlp::Step(const nn::Norm& norm, const Residual& x) const {
  const Normed active = nn::Decode(*up_, norm, x.sum, x.branch, activation_);
  return {active.sum, nn::Decode(*down_, active.out)};
}

Block::Block(const TransformerConfig& config)
    : attention_norm_(AddChild<nn::Norm>("attention_norm", config.width, NormOf(config))),
      attention_(AddChild<SelfAttention>("attention", config)),
      mlp_norm_(AddChild<nn::Norm>("mlp_norm", config.width, NormOf(config))),
      mlp_(AddChild<Mlp>("mlp", config)) {}

Residual Block::Forward(const Residual& x, const Pass& pass) const {
  if (pass.is_step && IsPlain(*attention_) && IsPlain(*mlp_))
    return mlp_->Step(*mlp_norm_, attention_->Step(*attention_norm_, x, pass));
  const Normed before_attention = attention_norm_(x.sum, x.branch);
  const Normed before_mlp =
      mlp_norm_(before_attention.sum, pass.dropout.OfBranch(0, attention_(before_attention.out, pass)));
  return {before_mlp.sum, pass.dropout.OfBranch(1, mlp_(before_mlp.out, pass))};
}

Transformer::Transformer(const TransformerConfig& config) : config_(config) {
  config.Check();
  const double stddev = config.init_stddev;
  tokens_ = AddChild<nn::Embedding>("tokens", config.vocab_size, config.width, stddev,
                                    nn::Classifier::kRowMultiple);
  if (config.rope) {
    rope_.emplace(*config.rope, config.head_size);
  } else {
    positions_ = AddChild<nn::Embedding>("positions", config.max_length, config.width, stddev);
  }
  blocks_ = AddChild<nn::ModuleList<Block>>("blocks", config.layers, config);
  norm_ = AddChild<nn::Norm>("norm", config.width, NormOf(config));
  head_ = config.tied_head ? AddChild<nn::Classifier>("head", *tokens_)
                           : AddChild<nn::Classifier>("head", config.width, config.vocab_size, stddev);
}

Pass Transformer::PassOver(const Tokens& tokens) const {
  const Tensor& ids = tokens.ids;
  INFINI_CHECK(ids.rank() == 2 && ids.numel() > 0, "[transformer] needs ids of shape (batch,length), not {}",
               ids.shape());
  // Prompts for a cache are packed, and only each alone must fit.
  INFINI_CHECK(ids.size(1) <= max_length() || tokens.cache != nullptr,
               "a sequence of {} tokens is longer than the model's context of {}", ids.size(1), max_length());
  Pass pass{.packed_positions = tokens.positions,
            .recomputation = tokens.cache != nullptr ? Recomputation::kNone : recomputation_,
            .cache = tokens.cache,
            .is_step = tokens.cache != nullptr && tokens.cache->prompts.empty(),
            .dropout = tokens.dropout};
  if (rope_) pass.angles = rope_->AnglesAt(PositionsOf(tokens));
  return pass;
}

Residual Transformer::Embed(const Tokens& tokens) const {
  const Tensor vectors = tokens_(tokens.ids);
  return {tokens.dropout.OfEmbedding(positions_ ? vectors + positions_(PositionsOf(tokens)) : vectors)};
}

Residual Transformer::RunBlock(int64_t index, const Residual& x, const Pass& pass) const {
  const nn::Child<Block>& block = (*blocks_)[index];
  Pass own = pass;
  own.dropout = pass.dropout.InBlock(index);
  return pass.recomputation == Recomputation::kFull ? Recomputed(block, x, own) : block(x, own);
}

Residual Transformer::RunBlocks(const Tokens& tokens) const {
  const Pass pass = PassOver(tokens);
  Residual x = Embed(tokens);
  for (int64_t i = 0; i < config_.layers; ++i) x = RunBlock(i, x, pass);
  return x;
}

Tensor Transformer::Logits(const Residual& x, const Tensor& places) const {
  const auto rows = [&](const Tensor& stream) {
    const Tensor all = Reshape(stream, {-1, stream.size(-1)});
    return places.defined() ? Embedding(places, all) : all;
  };
  return nn::Decode(*head_, *norm_, rows(x.sum), rows(x.branch));
}

Tensor Transformer::LogitsAt(const Tokens& tokens, const Tensor& places) const {
  return Logits(RunBlocks(tokens), places);
}

Tensor Transformer::Loss(const Tokens& tokens, const Tensor& targets, Reduction reduction) const {
  const Tensor features = Features(tokens);
  return head_->Loss(features, targets, reduction);
}

Tensor Transformer::NextTokenLogits(const Tensor& ids) const {
  return head_(Reshape(Narrow(Features({ids}), 1, ids.size(1) - 1, 1), {ids.size(0), -1}));
}

double Transformer::TrainingFlopsPerToken(int64_t length) const {
  // A weight costs two operations forward, two for the input's gradient, and two for its own if it has one.
  const auto products = [](const nn::Module& module) {
    double flops = 0;
    for (const nn::Parameter& parameter : module.Parameters()) {
      if (parameter.shape.rank() == 2)
        flops += (parameter.value.requires_grad() ? 6.0 : 4.0) * parameter.shape.numel();
    }
    return flops;
  };
  const double causal_attention = 6.0 * config_.layers * config_.heads * config_.head_size * length;
  return products(*blocks_) + products(*head_) + causal_attention;
}

}  // namespace infini_train::models
