#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "infini_train/models/transformer.h"
#include "infini_train/nn/lora.h"
#include "infini_train/parallel/placement.h"

namespace infini_train::parallel {

// Which of a Transformer's values one tensor-parallel rank holds. It has a run of the key and value heads
// with their query heads, a run of each MLP's neurons, and a run of the vocabulary. Runs differ in length by
// at most one. The first layer of a branch is cut by its outputs, and the second by its inputs.
class TensorCuts {
 public:
  TensorCuts(const models::Transformer& whole, int rank, int ranks);

  // Of a Transformer with just those.
  models::TransformerConfig SliceConfig() const;
  RowRange vocabulary() const { return vocabulary_.own; }
  // In that Transformer's layer, the rows that the whole layer's adapters cover.
  std::vector<RowRange> AdaptedRows(std::string_view layer) const;

  Spread SpreadOf(const nn::Parameter& whole, bool sequence_parallel) const;
  // None if this rank does without the parameter.
  std::vector<nn::Box> BoxesOf(const nn::Parameter& whole) const;

 private:
  // This rank's run of `total` things.
  struct Cut {
    Cut(int64_t total, int rank, int ranks);
    // Its rows, of a section that has equally many for each thing.
    RowRange Of(RowRange section) const;

    int64_t total;
    RowRange own;
  };
  struct LayerCut {
    Cut cut;
    bool of_outputs;
    std::vector<RowRange> sections;  // Of the side that is cut, which may pack several.
  };

  std::optional<LayerCut> CutOf(std::string_view layer) const;
  const std::vector<RowRange>& WholeAdaptedRows(std::string_view layer) const;

  const models::Transformer& whole_;
  const int rank_;
  const Cut heads_, neurons_, vocabulary_;
};

// "blocks.0.mlp.up.lora.a" is the parameter "lora.a" of the layer "blocks.0.mlp.up".
struct ParameterName {
  explicit ParameterName(std::string_view name)
      : layer(nn::AdaptedLayerOf(name).value_or(name.substr(0, name.rfind('.')))),
        role(name.substr(layer.size() + 1)) {}

  std::string_view layer;
  std::string_view role;
};

}  // namespace infini_train::parallel
