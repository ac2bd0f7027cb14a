#include "infini_train/parallel/tensor_cuts.h"

#include <algorithm>
#include <utility>

#include "infini_train/nn/lora.h"

namespace infini_train::parallel {
namespace {

// An adapter's factor on the side of its layer that is not cut. Each rank's product with it is a term of a
// sum.
std::string_view UncutFactor(bool outputs_are_cut) { return outputs_are_cut ? "lora.a" : "lora.b"; }

}  // namespace

TensorCuts::Cut::Cut(int64_t total, int rank, int ranks)
    : total(total), own{total * rank / ranks, total * (rank + 1) / ranks - total * rank / ranks} {}

RowRange TensorCuts::Cut::Of(RowRange section) const {
  const int64_t each = section.count / total;
  return {section.first + own.first * each, own.count * each};
}

TensorCuts::TensorCuts(const models::Transformer& whole, int rank, int ranks)
    : whole_(whole),
      rank_(rank),
      heads_(whole.config().kv_heads, rank, ranks),
      neurons_(whole.config().mlp_width, rank, ranks),
      vocabulary_(whole.config().vocab_size, rank, ranks) {}

models::TransformerConfig TensorCuts::SliceConfig() const {
  models::TransformerConfig config = whole_.config();
  config.heads = heads_.Of({0, config.heads}).count;
  config.kv_heads = heads_.own.count;
  config.mlp_width = neurons_.own.count;
  config.vocab_size = vocabulary_.own.count;
  return config;
}

std::optional<TensorCuts::LayerCut> TensorCuts::CutOf(std::string_view layer) const {
  const models::TransformerConfig& config = whole_.config();
  const int64_t q = config.heads * config.head_size;
  const int64_t kv = config.kv_heads * config.head_size;
  const int64_t mlp = config.mlp_width;
  const bool gated = config.activation == Activation::kSwiGlu;
  if (layer.ends_with(".qkv")) return {{heads_, true, {{0, q}, {q, kv}, {q + kv, kv}}}};
  if (layer.ends_with(".out")) return {{heads_, false, {{0, q}}}};
  if (layer.ends_with(".up") && gated) return {{neurons_, true, {{0, mlp}, {mlp, mlp}}}};
  if (layer.ends_with(".up")) return {{neurons_, true, {{0, mlp}}}};
  if (layer.ends_with(".down")) return {{neurons_, false, {{0, mlp}}}};
  if (layer == "tokens" || layer == "head") return {{vocabulary_, true, {{0, config.vocab_size}}}};
  return std::nullopt;
}

const std::vector<RowRange>& TensorCuts::WholeAdaptedRows(std::string_view layer) const {
  return nn::AdaptersOf(whole_.Descendant(layer))->update().ranges;
}

std::vector<RowRange> TensorCuts::AdaptedRows(std::string_view layer) const {
  const LayerCut how = *CutOf(layer);
  std::vector<RowRange> ranges = WholeAdaptedRows(layer);
  if (!how.of_outputs) return ranges;
  const auto own_row = [&](int64_t row) {
    const auto is_edge = [&](RowRange x) { return row == x.first || row == x.first + x.count; };
    INFINI_CHECK(std::ranges::any_of(how.sections, is_edge),
                 "an adapter of '{}' covers only a part of a matrix, which a parallel model cannot hold",
                 layer);
    return row / how.cut.total * how.cut.own.count;
  };
  for (auto& [first, count] : ranges) {
    const int64_t end = own_row(first + count);
    first = own_row(first);
    count = end - first;
  }
  return ranges;
}

Spread TensorCuts::SpreadOf(const nn::Parameter& whole, bool sequence_parallel) const {
  const auto [layer, role] = ParameterName(whole.name);
  if (const std::optional<LayerCut> how = CutOf(layer))
    return role == UncutFactor(how->of_outputs) ? Spread::kSummed : Spread::kCut;
  // Norms inside attention see some of the heads. With a split sequence, the others see some of the tokens.
  const bool sees_part = layer.ends_with(".q_norm") || layer.ends_with(".k_norm") ||
                         (sequence_parallel && layer.ends_with("norm"));
  return sees_part ? Spread::kSummed : Spread::kCopied;
}

std::vector<nn::Box> TensorCuts::BoxesOf(const nn::Parameter& whole) const {
  const auto [layer, role] = ParameterName(whole.name);
  const nn::Box all = nn::Box::Whole(whole.shape);
  const std::optional<LayerCut> how = CutOf(layer);
  if (!how || role == UncutFactor(how->of_outputs)) return {all};
  if (!how->of_outputs) {
    // Of the ranks' terms of the output, the first has the bias.
    if (role == "bias") return std::vector(rank_ == 0 ? 1 : 0, all);
    const auto [first, count] = how->cut.Of(how->sections[0]);
    return {all.Narrow(1, first, count)};
  }

  // A weight stacks all the sections, and an adapter's B those that it covers.
  std::vector<nn::Box> boxes;
  int64_t row = 0;
  for (const RowRange& range : role == "lora.b" ? WholeAdaptedRows(layer) : how->sections) {
    for (const RowRange& section : how->sections) {
      if (section.first < range.first || section.first >= range.first + range.count) continue;
      const auto [first, count] = how->cut.Of({std::exchange(row, row + section.count), section.count});
      boxes.push_back(all.Narrow(0, first, count));
    }
  }
  return boxes;
}

}  // namespace infini_train::parallel
