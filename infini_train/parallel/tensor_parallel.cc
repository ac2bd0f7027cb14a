#include "infini_train/parallel/tensor_parallel.h"

#include <algorithm>
#include <memory>

#include "infini_train/autograd/saved.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/nn/lora.h"
#include "infini_train/ops/ops.h"
#include "infini_train/parallel/tensor_ops.h"

namespace infini_train::parallel {
namespace {

// Attention or an MLP, whose first layer has some of the outputs and whose second has those inputs.
template <typename Branch>
class CutBranch final : public Branch {
 public:
  CutBranch(const models::TransformerConfig& config, const TensorSlice& slice)
      : Branch(config), slice_(slice) {}

  Tensor Forward(const Tensor& x, const models::Pass& pass) const override {
    return slice_.Join(
        slice_.WithWholeInput(x, [&](const Tensor& all) { return Branch::Forward(all, pass); }));
  }

 private:
  const TensorSlice& slice_;
};

// The rows of a table from `first` on. Each rank looks up the ids that it has, and gives zeros for the rest.
class CutEmbedding final : public nn::Embedding {
 public:
  CutEmbedding(const nn::Parameter& weight, int64_t first, const comm::ProcessGroup& ranks)
      : Embedding(weight), first_(first), ranks_(ranks) {}

  Tensor Forward(const Tensor& ids) const override {
    const Tensor row = ids - first_;
    const Tensor is_here = (row >= 0) & (row < rows());
    // The rest go to many rows, since backward adds up a row's gradients one after another.
    const Tensor anywhere = Reshape(Arange(ids.numel(), DType::kInt64, ids.device()), ids.shape()) % rows();
    const Tensor vectors = Embedding::Forward(Where(is_here, row, anywhere));
    return SumOverRanks(vectors * raw::Cast(Reshape(is_here, vectors.shape().With(-1, 1)), vectors.dtype()),
                        ranks_);
  }

 private:
  int64_t first_;
  comm::ProcessGroup ranks_;
};

Tensor Stacked(const Tensor& x, const comm::ProcessGroup& ranks) {
  Shape shape = {ranks.size()};
  for (const int64_t size : x.shape()) shape.push_back(size);
  Tensor all = x.NewEmpty(shape);
  ranks.AllGather(all, x).Wait();
  return all;
}

}  // namespace

TensorSlice::TensorSlice(const models::Transformer& whole, const comm::ProcessGroup& ranks,
                         bool sequence_parallel)
    : ranks_(ranks),
      sequence_parallel_(sequence_parallel && ranks.size() > 1),
      vocab_size_(whole.config().vocab_size),
      cuts_(whole, ranks.rank(), ranks.size()),
      layers_(cuts_.SliceConfig()) {
  const models::TransformerConfig& config = layers_.config();
  layers_.set_recomputation(whole.recomputation());
  for (int64_t i = 0; i < config.layers && ranks.size() > 1; ++i) {
    layers_.Replace(fmt::format("blocks.{}.attention", i),
                    std::make_shared<CutBranch<models::SelfAttention>>(config, *this));
    layers_.Replace(fmt::format("blocks.{}.mlp", i), std::make_shared<CutBranch<models::Mlp>>(config, *this));
  }
  for (const auto& [name, layer] : whole.Descendants()) {
    if (const nn::LoraAdapters* adapters = nn::AdaptersOf(*layer))
      nn::AddLora(layers_, name, adapters->options(), cuts_.AdaptedRows(name));
  }

  if (ranks.size() == 1) return;
  const int64_t first_token = cuts_.vocabulary().first;
  layers_.Replace("tokens", std::make_shared<CutEmbedding>(layers_.Descendant("tokens").Parameters()[0],
                                                           first_token, ranks));
  layers_.head()->set_shard({first_token, [ranks](const Tensor& x) { return Stacked(x, ranks); }});
}

Placement TensorSlice::Place(const nn::Parameter& whole) const {
  const auto [layer, role] = ParameterName(whole.name);
  const std::vector<nn::Parameter> own = layers_.Descendant(layer).Parameters();
  Placement placement{
      .whole = whole,
      .local = std::ranges::find(own, role, &nn::Parameter::name)->value,
      .boxes = cuts_.BoxesOf(whole),
      .spread = ranks_.size() > 1 ? cuts_.SpreadOf(whole, sequence_parallel_) : Spread::kCopied};
  placement.local.set_requires_grad(whole.value.requires_grad() && !placement.boxes.empty());
  if (placement.boxes.empty())
    placement.local.SetData(Zeros(whole.shape, whole.value.dtype(), ranks_.device()));
  return placement;
}

Shape TensorSlice::StreamShape(const models::Tokens& tokens) const {
  return {tokens.ids.size(0), tokens.ids.size(1) / (splits_sequence_ ? ranks_.size() : 1),
          layers_.config().width};
}

models::Residual TensorSlice::Embed(const models::Tokens& tokens) const {
  const models::Residual x = layers_.Embed(tokens);
  return splits_sequence_ ? models::Residual{SplitSequence(x.sum, ranks_)} : x;
}

Tensor TensorSlice::Loss(const models::Residual& x, const Tensor& targets, Reduction reduction) const {
  return WithWholeInput(layers_.Normalize(x), [&](const Tensor& features) {
    return layers_.head()->Loss(features, targets, reduction);
  });
}

Tensor TensorSlice::Logits(const models::Residual& x, const Tensor& places) const {
  Tensor own = layers_.Logits(x, places);
  if (ranks_.size() == 1) return own;
  const Tensor all = Zeros(own.shape().With(-1, vocab_size_), own.dtype(), own.device());
  raw::Copy(raw::Narrow(all, -1, cuts_.vocabulary().first, cuts_.vocabulary().count), own);
  return SumOverRanks(all, ranks_);
}

Tensor TensorSlice::WithWholeInput(const Tensor& x, const std::function<Tensor(const Tensor&)>& body) const {
  if (!splits_sequence_) return body(CopyToRanks(x, ranks_));
  // Only this rank's tokens are kept for backward, which gathers the others again.
  const Tensor all = GatherSequence(x, ranks_);
  const autograd::Rebuildable gathered(all,
                                       [this, x = autograd::Saved(x)] { return GatherSequence(*x, ranks_); });
  return body(all);
}

Tensor TensorSlice::Join(const Tensor& term) const {
  return splits_sequence_ ? SumAndSplitSequence(term, ranks_) : SumOverRanks(term, ranks_);
}

}  // namespace infini_train::parallel
