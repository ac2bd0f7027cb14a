#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "infini_train/nn/layers.h"
#include "infini_train/ops/linear_weights.h"

// Low-rank adaptation (LoRA): a frozen layer learns through small factors beside its weight.
namespace infini_train::nn {

struct LoraOptions {
  int64_t rank = 8;
  double alpha = 16;
  // The update's scale is alpha / rank, or with this, alpha / √rank.
  bool rank_stabilized = false;

  bool operator==(const LoraOptions&) const = default;
};

// A layer's adapters, which are its child "lora": one for each range of its weight's rows, so that a packed
// layer adapts as its parts would. B starts at zero, which leaves the layer as it was.
class LoraAdapters : public Module {
 public:
  LoraAdapters(const Parameter& weight, const std::vector<RowRange>& ranges, const LoraOptions& options);

  Tensor Forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const;
  // The layer's weights, with the update unless that has been merged into them.
  LinearWeights Adapted(const Tensor& weight, const Tensor& bias) const {
    return {weight, bias, merged_ ? LowRankUpdate() : update_};
  }

  const LoraOptions& options() const { return options_; }
  const LowRankUpdate& update() const { return update_; }

  // The layer's `weight` with the update in it, in float32 or wider. `weight` stays as it is.
  Tensor MergedWith(const Tensor& weight) const;
  // Moves the update into the layer's `weight`, or back out of it.
  void SetMerged(const Tensor& weight, bool merged);

 private:
  void AddUpdate(const Tensor& weight, double sign) const;

  LoraOptions options_;
  LowRankUpdate update_;
  bool merged_ = false;
};

// Freezes the Linear or Classifier called `layer` and swaps in one with adapters, which have only shapes
// until Initialize. Its parameters keep their names. Without `ranges`, one adapter covers all rows.
void AddLora(Module& model, std::string_view layer, const LoraOptions& options,
             std::vector<RowRange> ranges = {});

// Null unless AddLora made this layer.
LoraAdapters* AdaptersOf(const Module& layer);
// "mlp.up" for the parameter "mlp.up.lora.a". Nothing for one that is not an adapter's.
std::optional<std::string_view> AdaptedLayerOf(std::string_view parameter);

// Changes the dtype of the matrices that need no gradient. In Autocast's dtype they take half the memory
// and are never cast. Call it while they are only shapes, and they are never held in float32 at all.
void StoreFrozenMatricesAs(const Module& model, DType dtype);

// Adds every adapter to its weight, after which layers cost what they did without. A Classifier first gets
// a weight of its own, so that an embedding tied to it stays as it is. Refuses 16-bit weights, which would
// round much of the update away.
void MergeLora(Module& model);
// Subtracts them again, so that they can go on learning.
void UnmergeLora(Module& model);

}  // namespace infini_train::nn
