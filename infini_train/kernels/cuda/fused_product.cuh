#pragma once

#include "infini_train/kernels/cuda/product_pipeline.cuh"
#include "infini_train/kernels/mapped_product.h"

namespace infini_train::kernels::cuda {

// A product whose values pass through an elementwise functor on their way to memory. The functor F takes
// kSums values of the product, then one from each other input. With two, they come from the two halves of
// the product's columns.
//
// `kForward` says that the right operands are transposed weights; there may then be a bias. Left is the type
// of the left operand.
template <typename F, int kSums, bool kForward, typename Left>
class FusedProduct {
  static constexpr bool kFloat8 = sizeof(Left) == 1;
  static constexpr bool kQuantizes = kFloat8 && !std::is_same_v<F, Identity>;
  using Wide = ProductOperands<Left, kForward || kFloat8>;
  using Narrow = ProductOperands<BFloat16, kForward>;
  using Value = std::conditional_t<kQuantizes, Float8E4M3, BFloat16>;
  using Gradient = std::conditional_t<kQuantizes, Float8E5M2, BFloat16>;

  static constexpr int kInputs = F::kInputs - kSums;
  static constexpr int kGradients = kForward ? 0 : 2;  // Outputs after so many are values, as the inputs are.
  static constexpr int kPanels = 4 / kSums;            // Of each output, per tile.
  static constexpr bool kSumsColumns = std::is_same_v<F, Mul>;
  // In float8 the products are so quick that the finishers alone fall behind.
  static constexpr bool kIsHelped = kQuantizes && kSums == 1 && kOutputs<F> > 1;
  using Share = Handover::Share;

 public:
  using Stages = Handover::Stages;

  // Does nothing, and returns false, if the card or the matrices do not suit.
  static bool TryRun(const MappedProductArgs<F>& args) {
    if (!Suits(args)) return false;
    const Tensor& first = args.outputs[0];
    const Shape shares_shape =
        first.shape().With(0, Handover::kFinishers * CeilDiv(first.size(0), Tiling::kRows));
    const Tensor shares = args.column_sums.tensor.defined()
                              ? Tensor::Empty(shares_shape, DType::kFloat32, first.device())
                              : Tensor();
    const FusedProduct work(args, shares);
    LaunchPipelined(first.device(), work.tiling_.pairs(), work);
    if (shares.defined()) raw::SumInto(args.column_sums, shares);
    return true;
  }

  __device__ void Fetch(Stages& ring) const {
    for (int pair = FirstTask(); pair < tiling_.pairs(); pair += TaskStep()) {
      const Corner tile = tiling_.CornerOf(pair);
      const auto column_of = [&](int panel) {
        return tile.column + panel / kPanels * tiling_.columns + panel % kPanels * kTile;
      };
      wide_.Fetch(ring, tile.row, column_of);
      narrow_.Fetch(ring, tile.row, column_of);
    }
  }

  __device__ void Multiply(Stages& ring) const {
    const float unit = kFloat8 ? *left_unit_ * *right_unit_ : 1;
    Scaling scaling = ReadScaling();
    Handover handover;
    for (int pair = FirstTask(); pair < tiling_.pairs(); pair += TaskStep()) {
      WideAccumulator sums;
      // Otherwise ptxas keeps the last tile's sums alive, in registers that FinishTile needs.
      if (kIsHelped) std::fill(sums, sums + 4, Accumulator());
      wide_.Multiply(ring, sums);
#pragma unroll
      for (Accumulator& panel : sums) {
#pragma unroll
        for (float& sum : panel.values) sum *= unit;
        Pin(panel);
      }
      narrow_.AddShallow(ring, sums);
      handover.Put<BFloat16>(sums);
      if constexpr (kIsHelped) {
        FinishTile(tiling_.CornerOf(pair), Handover::HelpersShare(), scaling, [] {});
      }
    }
    if (kIsHelped) NoteLargest(scaling);
  }

  __device__ void FinishTiles() const {
    Scaling scaling = ReadScaling();
    Handover handover;
    for (int pair = FirstTask(); pair < tiling_.pairs(); pair += TaskStep()) {
      FinishTile(tiling_.CornerOf(pair), Handover::FinishersShare(kIsHelped), scaling,
                 [&] { handover.Await(); });
      Handover::Release();
    }
    NoteLargest(scaling);
  }

 private:
  struct Matrix {
    void* data = nullptr;
    int64_t pitch = 0;
    float* unit = nullptr;
    RangeState* range = nullptr;
  };

  // For float8: what to multiply by, and the largest size that this thread has given each output.
  struct Scaling {
    float inputs[kInputs + 1] = {};
    float outputs[kOutputs<F>] = {};
    float largest[kOutputs<F>] = {};
  };

  // A lane's share of a tile.
  struct Strip {
    __device__ bool Has(int row, int panel) const { return row < rows && panel * kTile < columns; }

    int rows, columns;                          // Up to the edges of the matrix.
    const Value* inputs[std::max(kInputs, 1)];  // In the next row to fetch,
    Value* outputs[kOutputs<F>];                // and to store.
    Pack<8> biases[4] = {};
    Pack<8> sums[kPanels] = {};  // Of the first output.
  };

  struct Inputs {
    Eight<Value> panels[kPanels][std::max(kInputs, 1)] = {};
  };

  static constexpr DType DTypeOfOutput(int i) {
    return i < kGradients ? DTypeOf<Gradient>() : DTypeOf<Value>();
  }

  static bool Suits(const MappedProductArgs<F>& args) {
    const auto& [a, b, bias, narrow_a, narrow_b] = args.product;
    const Tensor& first = args.outputs[0];
    bool suits = first.numel() >= kLeastPipelinedValues && first.size(1) % 8 == 0 &&
                 std::ssize(args.inputs) == kInputs && Wide::Suit(a, b) &&
                 (!narrow_a.defined() || Narrow::Suit(narrow_a, narrow_b)) &&
                 HasAlignedRows(bias, DType::kBFloat16) && (kForward || !bias.defined()) &&
                 (kSumsColumns || !args.column_sums.tensor.defined());
    for (const Tensor& x : args.inputs) suits = suits && HasAlignedRows(x, DTypeOf<Value>());
    for (int i = 0; i < kOutputs<F>; ++i) suits = suits && HasAlignedRows(args.outputs[i], DTypeOfOutput(i));
    return suits && CanRunPipelined<FusedProduct>(first.device());
  }

  FusedProduct(const MappedProductArgs<F>& args, const Tensor& column_shares)
      : wide_(args.product.a, args.product.b),
        tiling_(args.outputs[0].shape(), kPanels * kTile),
        bias_(Operand::Input(args.product.bias).data),
        column_shares_(Operand::Output(column_shares)),
        left_unit_(UnitOfInput(args.product.a)),
        right_unit_(UnitOfInput(args.product.b)) {
    if (args.product.narrow_a.defined()) narrow_ = {args.product.narrow_a, args.product.narrow_b};
    std::ranges::transform(args.inputs, inputs_, [](const Tensor& x) {
      return Matrix{Operand::Input(x).data, x.stride(0), const_cast<float*>(UnitOfInput(x))};
    });
    for (int i = 0; i < kOutputs<F>; ++i) {
      const Tensor& x = args.outputs[i];
      if (!x.defined()) continue;
      outputs_[i] = {x.mutable_data(), x.stride(0), UnitOfOutput(x),
                     kQuantizes ? RangeState::Of(args.ranges[i]->state) : nullptr};
    }
  }

  __device__ Scaling ReadScaling() const {
    Scaling scaling;
#pragma unroll
    for (int i = 0; i < F::kInputs - kSums; ++i) scaling.inputs[i] = kQuantizes ? *inputs_[i].unit : 1;
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) {
      if (!kQuantizes || outputs_[i].data == nullptr) continue;
      const float unit = Float8Unit(outputs_[i].range->peak, DTypeOfOutput(i));
      scaling.outputs[i] = 1 / unit;
      if (blockIdx.x == 0) *outputs_[i].unit = unit;
    }
    return scaling;
  }

  __device__ void NoteLargest(const Scaling& scaling) const {
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) {
      if (kQuantizes && outputs_[i].data != nullptr) outputs_[i].range->Note(scaling.largest[i]);
    }
  }

  __device__ Strip StripOf(Corner tile, Share share) const {
    const int64_t row = tile.row + share.first;
    const int column = tile.column + Handover::FirstColumn();
    const auto start_in = [&](const Matrix& x) {
      return static_cast<Value*>(x.data) + row * x.pitch + column;
    };
    Strip strip{min(Tiling::kRows, tiling_.rows - tile.row), tiling_.columns - column};
#pragma unroll
    for (int i = 0; i < F::kInputs - kSums; ++i) strip.inputs[i] = start_in(inputs_[i]);
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) strip.outputs[i] = start_in(outputs_[i]);
#pragma unroll
    for (int panel = 0; panel < 4; ++panel) {
      if (kForward && bias_ != nullptr && strip.Has(0, panel % kPanels))
        strip.biases[panel] =
            Eight<BFloat16>::At(bias_, panel / kPanels * tiling_.columns + column + panel % kPanels * kTile)
                .values();
    }
    return strip;
  }

  // `await` returns once the sums are there.
  __device__ void FinishTile(Corner tile, Share share, Scaling& scaling, const auto& await) const {
    Strip strip = StripOf(tile, share);
    Inputs next = FetchInputs(strip, share.first, share.step);
    await();
    for (int row = share.first; row < share.end; row += share.step) {
      const Inputs inputs = next;
      next = FetchInputs(strip, row + share.step, share.step);
      const auto sums = Handover::Row<BFloat16>(row);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) FinishEight(strip, row, panel, sums, inputs, scaling);
#pragma unroll
      for (int i = 0; i < kOutputs<F>; ++i) strip.outputs[i] += share.step * outputs_[i].pitch;
    }
    if (kSumsColumns && column_shares_) StoreColumnShares(strip, tile);
  }

  // Values past the edges are zeros, as their sums are.
  __device__ Inputs FetchInputs(Strip& strip, int row, int step) const {
    Inputs fetched;
#pragma unroll
    for (int i = 0; i < F::kInputs - kSums; ++i) {
      const Value* from = strip.inputs[i];
      strip.inputs[i] += step * inputs_[i].pitch;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (strip.Has(row, panel)) fetched.panels[panel][i] = Eight<Value>::At(from, panel * kTile);
        // A single input is too little work to cover the wait for memory.
        if (kInputs == 1 && strip.Has(row + step, panel)) Prefetch(strip.inputs[i] + panel * kTile);
      }
    }
    return fetched;
  }

  __device__ void FinishEight(Strip& strip, int row, int panel, const std::array<Eight<BFloat16>, 4>& sums,
                              const Inputs& inputs, Scaling& scaling) const {
    Pack<8> in[F::kInputs], out[kOutputs<F>];
#pragma unroll
    for (int i = 0; i < F::kInputs; ++i)
      in[i] = i < kSums ? sums[panel + i * kPanels].values() : inputs.panels[panel][i - kSums].values();
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const auto results = Apply(F(), [&](int i) {
        if (i >= kSums) return in[i][j] * scaling.inputs[i - kSums];
        return kForward ? in[i][j] + strip.biases[panel + i * kPanels][j] : in[i][j];
      });
      if (kSumsColumns) strip.sums[panel][j] += results[0];
#pragma unroll
      for (int i = 0; i < kOutputs<F>; ++i) {
        if (kQuantizes) scaling.largest[i] = fmaxf(scaling.largest[i], fabsf(results[i]));
        out[i][j] = kQuantizes ? results[i] * scaling.outputs[i] : results[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kOutputs<F>; ++i) {
      const auto at = [&](int j) { return out[i][j]; };
      const Eight<Value> rounded{i < kGradients ? Eight<Gradient>::Of(at).bits : Eight<Value>::Of(at).bits};
      rounded.StoreIf(outputs_[i].data != nullptr && strip.Has(row, panel), strip.outputs[i] + panel * kTile);
    }
  }

  __device__ void StoreColumnShares(const Strip& strip, Corner tile) const {
    const int64_t share = tile.row / Tiling::kRows * Handover::kFinishers + Handover::Finisher();
    const int64_t first = share * tiling_.columns + tile.column + Handover::FirstColumn();
#pragma unroll
    for (int start = 0; start < 8 * kPanels; start += kVector) {
      Pack<kVector> sums;
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        sums[j] = strip.sums[start / 8][start % 8 + j];
        sums[j] += Exchange(sums[j], 8);
        sums[j] += Exchange(sums[j], 16);
      }
      if (Lane() < 8 && strip.Has(0, start / 8))
        Store({column_shares_.data, DType::kFloat32}, first + start / 8 * kTile + start % 8, sums);
    }
  }

  Wide wide_;
  Narrow narrow_;
  Tiling tiling_;
  Matrix inputs_[std::max(kInputs, 1)];
  Matrix outputs_[kOutputs<F>];
  const void* bias_;
  Operand column_shares_;  // Sums of the rows of the first output that each warp has finished of each tile.
  const float *left_unit_, *right_unit_;
};

}  // namespace infini_train::kernels::cuda
