#include "infini_train/parallel/tensor_parallel.h"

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
    const auto is_not_negative = [](const Tensor& x) { return raw::Map(kernels::IsNotNegative(), x); };
    const Tensor row = raw::Cast(ids, DType::kFloat32) - first_;
    const Tensor is_here = is_not_negative(row) * is_not_negative(rows() - 1 - row);
    // The rest go to many rows, since backward adds up a row's gradients one after another.
    const Tensor anywhere = Reshape(Arange(ids.numel(), DType::kFloat32, ids.device()), ids.shape()) *
                            ((rows() - 1.0) / ids.numel());
    const Tensor vectors =
        Embedding::Forward(raw::Cast(row * is_here + anywhere * (1 - is_here), DType::kInt64));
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

TensorSlice::Cut::Cut(int64_t total, int rank, int ranks)
    : total(total), own{total * rank / ranks, total * (rank + 1) / ranks - total * rank / ranks} {}

RowRange TensorSlice::Cut::Of(RowRange section) const {
  const int64_t each = section.count / total;
  return {section.first + own.first * each, own.count * each};
}

models::TransformerConfig TensorSlice::SliceConfig() const {
  models::TransformerConfig config = whole_.config();
  config.heads = heads_.Of({0, config.heads}).count;
  config.kv_heads = heads_.own.count;
  config.mlp_width = neurons_.own.count;
  config.vocab_size = vocabulary_.own.count;
  return config;
}

TensorSlice::TensorSlice(const models::Transformer& whole, const comm::ProcessGroup& ranks,
                         bool sequence_parallel)
    : whole_(whole),
      ranks_(ranks),
      sequence_parallel_(sequence_parallel && ranks.size() > 1),
      heads_(whole.config().kv_heads, ranks.rank(), ranks.size()),
      neurons_(whole.config().mlp_width, ranks.rank(), ranks.size()),
      vocabulary_(whole.config().vocab_size, ranks.rank(), ranks.size()),
      layers_(SliceConfig()) {
  const models::TransformerConfig& config = layers_.config();
  layers_.set_recomputation(whole.recomputation());
  for (int64_t i = 0; i < config.layers && ranks.size() > 1; ++i) {
    layers_.Replace(fmt::format("blocks.{}.attention", i),
                    std::make_shared<CutBranch<models::SelfAttention>>(config, *this));
    layers_.Replace(fmt::format("blocks.{}.mlp", i), std::make_shared<CutBranch<models::Mlp>>(config, *this));
  }

  // An adapter is cut as its layer is, and sums with it: the factor that touches the cut side is cut too.
  for (const auto& [name, layer] : whole.Descendants()) {
    const nn::LoraAdapters* adapters = nn::AdaptersOf(*layer);
    if (adapters == nullptr) continue;
    const auto [cut, of_outputs, sections] = *CutOf(name);
    std::vector<RowRange> ranges = adapters->update().ranges;
    for (RowRange& range : ranges) {
      const auto starts_section = [&, &sections = sections](int64_t row) {
        return row == sections.back().first + sections.back().count ||
               std::ranges::count(sections, row, &RowRange::first) > 0;
      };
      if (!of_outputs) continue;
      INFINI_CHECK(starts_section(range.first) && starts_section(range.first + range.count),
                   "the adapters of '{}' cover parts of its matrices, which parallel layouts cannot cut",
                   name);
      range = {range.first / cut.total * cut.own.count, range.count / cut.total * cut.own.count};
    }
    nn::AddLora(layers_, name, adapters->options(), ranges);
  }

  if (ranks.size() == 1) return;
  layers_.Replace("tokens", std::make_shared<CutEmbedding>(layers_.Descendant("tokens").Parameters()[0],
                                                           vocabulary_.own.first, ranks));
  (*layers_.head()).set_shard({vocabulary_.own.first, [ranks](const Tensor& x) {
                                 return Stacked(x, ranks);
                               }});
}

std::optional<TensorSlice::LayerCut> TensorSlice::CutOf(std::string_view layer) const {
  const models::TransformerConfig& config = whole_.config();
  const int64_t q = config.heads * config.head_size;
  const int64_t kv = config.kv_heads * config.head_size;
  const int64_t mlp = config.mlp_width;
  if (layer.ends_with(".qkv")) return {{heads_, true, {{0, q}, {q, kv}, {q + kv, kv}}}};
  if (layer.ends_with(".out")) return {{heads_, false, {{0, q}}}};
  if (layer.ends_with(".up") && config.activation == Activation::kSwiGlu)
    return {{neurons_, true, {{0, mlp}, {mlp, mlp}}}};
  if (layer.ends_with(".up")) return {{neurons_, true, {{0, mlp}}}};
  if (layer.ends_with(".down")) return {{neurons_, false, {{0, mlp}}}};
  if (layer == "tokens" || layer == "head") return {{vocabulary_, true, {{0, config.vocab_size}}}};
  return std::nullopt;
}

Placement TensorSlice::Place(const nn::Parameter& whole) const {
  const std::string_view name = whole.name;
  const std::string_view layer = name.substr(0, std::min(name.find(".lora."), name.rfind('.')));
  const std::string_view role = name.substr(layer.size() + 1);
  const std::vector<nn::Parameter> own = layers_.Descendant(layer).Parameters();
  const nn::Box all = nn::Box::Whole(whole.shape);
  Placement placement{
      .whole = whole, .local = std::ranges::find(own, role, &nn::Parameter::name)->value, .boxes = {all}};
  placement.local.set_requires_grad(whole.value.requires_grad());
  if (ranks_.size() == 1) return placement;

  const std::optional<LayerCut> layer_cut = CutOf(layer);
  if (!layer_cut) {
    // Norms inside attention see some of the heads, and with a split sequence the others see some of the
    // tokens.
    const bool sees_part = layer.ends_with("q_norm") || layer.ends_with("k_norm") ||
                           (sequence_parallel_ && layer.ends_with("norm"));
    placement.spread = sees_part ? Spread::kSummed : Spread::kCopied;
    return placement;
  }
  const auto& [cut, of_outputs, sections] = *layer_cut;
  if (role == (of_outputs ? "lora.a" : "lora.b")) {
    placement.spread = Spread::kSummed;
    return placement;
  }

  placement.spread = Spread::kCut;
  if (of_outputs) {
    placement.boxes.clear();
    const std::vector<RowRange> stacked = role == "lora.b"
                                              ? nn::AdaptersOf(whole_.Descendant(layer))->update().ranges
                                              : std::vector<RowRange>{{0, whole.shape[0]}};
    int64_t row = 0;
    for (const RowRange& range : stacked) {
      for (const RowRange& section : sections) {
        if (section.first < range.first || section.first >= range.first + range.count) continue;
        const auto [first, count] = cut.Of({std::exchange(row, row + section.count), section.count});
        placement.boxes.push_back(all.Narrow(0, first, count));
      }
    }
  } else if (role != "bias") {
    const auto [first, count] = cut.Of(sections[0]);
    placement.boxes = {all.Narrow(1, first, count)};
  } else if (ranks_.rank() > 0) {
    // The first rank's term of the sum has the bias.
    placement.boxes.clear();
    placement.local.set_requires_grad(false).SetData(
        Zeros(whole.shape, whole.value.dtype(), ranks_.device()));
  }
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
  const Tensor own = layers_.Logits(x, places);
  if (ranks_.size() == 1) return own;
  const Tensor all = Zeros(own.shape().With(-1, vocabulary_.total), own.dtype(), own.device());
  raw::Copy(raw::Narrow(all, -1, vocabulary_.own.first, vocabulary_.own.count), own);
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
