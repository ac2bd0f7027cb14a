// Activations as epilogues of fused_product.cuh. Other cards, dtypes and sizes take the steps one by one.

#include "infini_train/kernels/activated_product.h"
#include "infini_train/kernels/cuda/fused_product.cuh"
#include "infini_train/kernels/raw.h"

#pragma nv_diag_suppress declared_but_not_referenced  // Only the pass for Hopper uses the epilogues.

namespace infini_train::kernels::cuda {
namespace {

// Eight neighbours in a row.
using Chunk = std::array<float, 8>;

__device__ Chunk Widened(uint4 bits) {
  const float2 a = Separate<BFloat16>(bits.x), b = Separate<BFloat16>(bits.y);
  const float2 c = Separate<BFloat16>(bits.z), d = Separate<BFloat16>(bits.w);
  return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
}

__device__ uint4 Rounded(const Chunk& x) {
  return {Join<BFloat16>(x[0], x[1]), Join<BFloat16>(x[2], x[3]), Join<BFloat16>(x[4], x[5]),
          Join<BFloat16>(x[6], x[7])};
}

// A contiguous bfloat16 matrix. Null if the tensor is undefined.
struct ChunkMatrix {
  __device__ uint4* At(int row, int column) const {
    return reinterpret_cast<uint4*>(data + int64_t{row} * width + column);
  }

  BFloat16* data;
  int width;
};

ChunkMatrix ChunksOf(const Tensor& x, Operand operand) {
  return {static_cast<BFloat16*>(operand.data), x.defined() ? static_cast<int>(x.size(1)) : 0};
}
ChunkMatrix OutputChunks(const Tensor& x) { return ChunksOf(x, Operand::Output(x)); }

template <typename F>
struct ForwardEpilogue {
  static constexpr bool kTransposed = true;
  static constexpr int kParts =
      F::kInputs;  // With two, a tile's left half is gates and its right half values.
  static constexpr int kColumns = 4 * kTile / kParts;

  __device__ int ColumnOf(int first, int panel) const {
    constexpr int kPanelsPerPart = 4 / kParts;
    return first + panel / kPanelsPerPart * active.width + panel % kPanelsPerPart * kTile;
  }

  __device__ void Prepare(ProductTile /*tile*/) const {}

  __device__ void Finish(ProductTile tile, StagedTile staged) const {
    constexpr int kChunks = kColumns / 8;
    const int chunk = threadIdx.x % kChunks;
    const int column = tile.first_column + 8 * chunk;
    const int end = column < active.width ? min(kProductRows, rows - tile.first_row) : 0;
#pragma unroll 4
    for (int row = EpilogueThread() / kChunks; row < end; row += kEpilogueThreads / kChunks) {
      Chunk in[kParts], out;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const uint4 bits = staged.Read(row, part * kChunks + chunk);
        *hidden.At(tile.first_row + row, part * active.width + column) = bits;
        in[part] = Widened(bits);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) out[i] = Apply(F(), [&](int part) { return in[part][i]; })[0];
      *active.At(tile.first_row + row, column) = Rounded(out);
    }
  }

  ChunkMatrix hidden, active;
  int rows;
};

// `Backward` takes the product, which is the gradient of `active`, and the parts of `hidden`. The gated kind
// can also make `active` again, and the other can also sum its gradients for the bias.
template <typename F, typename Backward>
struct BackwardEpilogue {
  static constexpr bool kTransposed = false;
  static constexpr int kParts = F::kInputs;
  static constexpr int kColumns = 4 * kTile;

  __device__ int ColumnOf(int first, int panel) const { return first + panel * kTile; }

  __device__ void Prepare(ProductTile tile) const {
    constexpr int kLinesPerRow = kParts * kColumns / kTile;
    for (int line = EpilogueThread(); line < kProductRows * kLinesPerRow; line += kEpilogueThreads) {
      const int row = min(tile.first_row + line / kLinesPerRow, rows - 1);
      const int column = min(tile.first_column + line % 4 * kTile, columns - 8);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(hidden.At(row, line / 4 % kParts * columns + column)));
    }
  }

  // Warps take rows in turn, in batches: one batch's loads are in flight while the one before is worked on.
  __device__ void Finish(ProductTile tile, StagedTile staged) const {
    constexpr int kBatch = 4;
    const int warp = EpilogueThread() / kWarpSize;
    const int column = tile.first_column + 8 * Lane();
    const int end = min(kProductRows, rows - tile.first_row);
    if (column >= columns) return;
    uint4 coming[kBatch][kParts];
    const auto load = [&](int first) {
#pragma unroll
      for (int i = 0; i < kBatch * kParts; ++i) {
        const int row = tile.first_row + min(first + i / kParts * kEpilogueWarps, end - 1);
        coming[i / kParts][i % kParts] = __ldg(hidden.At(row, i % kParts * columns + column));
      }
    };

    Chunk sums = {};
    load(warp);
#pragma unroll 1
    for (int first = warp; first < end; first += kBatch * kEpilogueWarps) {
      uint4 present[kBatch][kParts];
#pragma unroll
      for (int i = 0; i < kBatch * kParts; ++i)
        present[i / kParts][i % kParts] = coming[i / kParts][i % kParts];
      load(first + kBatch * kEpilogueWarps);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + i * kEpilogueWarps;
        const bool is_real = row < end;
        FinishChunk(is_real ? staged.Read(row, Lane()) : uint4{}, present[i], is_real, tile.first_row + row,
                    column, sums);
      }
    }
    if (kParts > 1 || bias_shares == nullptr) return;
    const int64_t share_row = tile.first_row / kProductRows * kEpilogueWarps + warp;
    auto* share = reinterpret_cast<float4*>(bias_shares + share_row * columns + column);
    share[0] = {sums[0], sums[1], sums[2], sums[3]};
    share[1] = {sums[4], sums[5], sums[6], sums[7]};
  }

  // A row past the end comes with a zero product, and so adds nothing to `sums`.
  __device__ void FinishChunk(uint4 product, const uint4 (&parts)[kParts], bool is_real, int row, int column,
                              Chunk& sums) const {
    Chunk in[1 + kParts] = {Widened(product)}, grads[kParts], remade;
#pragma unroll
    for (int part = 0; part < kParts; ++part) in[1 + part] = Widened(parts[part]);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto results = Apply(Backward(), [&](int operand) { return in[operand][i]; });
#pragma unroll
      for (int part = 0; part < kParts; ++part) grads[part][i] = results[part];
      remade[i] = Apply(F(), [&](int part) { return in[1 + part][i]; })[0];
      sums[i] += results[0];
    }
    if (!is_real) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      *hidden_grad.At(row, part * columns + column) = Rounded(grads[part]);
    if (kParts > 1 && active.data != nullptr) *active.At(row, column) = Rounded(remade);
  }

  ChunkMatrix hidden_grad, active, hidden;
  float* bias_shares;  // A row for each warp and each kProductRows rows.
  int rows, columns;
};

// With too few tiles to fill the card, cuBLASLt's smaller ones are faster.
bool SuitsFusedProduct(const Tensor& left, int64_t columns, std::initializer_list<Tensor> others) {
  const auto suits = [](const Tensor& x) {
    return !x.defined() ||
           (x.dtype() == DType::kBFloat16 && x.is_contiguous() && x.numel() > 0 && x.offset() % 8 == 0 &&
            x.size(-1) % 8 == 0 && std::max(x.size(0), x.size(-1)) < (1 << 30));
  };
  StreamOn(left.device());
  return left.size(0) * columns >= (2 << 20) && columns % 8 == 0 && suits(left) &&
         std::all_of(others.begin(), others.end(), suits) && HasFusedProduct<ForwardEpilogue<GeluTanh>>();
}

void ActivatedProduct(const ActivatedProductArgs& args) {
  const auto launch = [&]<typename F>() {
    const ForwardEpilogue<F> epilogue{OutputChunks(args.hidden), OutputChunks(args.active),
                                      static_cast<int>(args.x.size(0))};
    LaunchFusedProduct(args.x, args.weight, args.bias, args.active.size(1), epilogue);
  };
  if (SuitsFusedProduct(args.x, args.active.size(1), {args.hidden, args.active, args.weight, args.bias})) {
    if (args.activation == Activation::kGeluTanh) return launch.operator()<GeluTanh>();
    if (args.activation == Activation::kSwiGlu) return launch.operator()<SwiGlu>();
  }
  ActivatedProductInSteps(args);
}

void ActivatedProductBackward(const ActivatedProductBackwardArgs& args) {
  const bool gated = args.activation == Activation::kSwiGlu;
  const int64_t rows = args.out_grad.size(0);
  const int64_t columns = args.weight.size(1);
  const bool has_epilogue = gated || (args.activation == Activation::kGeluTanh && !args.active.defined());
  if (!has_epilogue ||
      !SuitsFusedProduct(args.out_grad, columns, {args.hidden_grad, args.active, args.weight, args.hidden})) {
    return ActivatedProductBackwardInSteps(args);
  }

  const bool has_bias = args.bias_grad.tensor.defined();
  Shape shares_shape = args.hidden.shape();
  shares_shape[0] = RoundUp(rows, 2 * kProductRows) / kProductRows * kEpilogueWarps;
  const Tensor shares =
      has_bias && !gated ? Tensor::Empty(shares_shape, DType::kFloat32, args.hidden.device()) : Tensor();
  const auto launch = [&]<typename F, typename Backward>() {
    const BackwardEpilogue<F, Backward> epilogue{OutputChunks(args.hidden_grad),
                                                 OutputChunks(args.active),
                                                 ChunksOf(args.hidden, Operand::Input(args.hidden)),
                                                 static_cast<float*>(Operand::Output(shares).data),
                                                 static_cast<int>(rows),
                                                 static_cast<int>(columns)};
    LaunchFusedProduct(args.out_grad, args.weight, Tensor(), columns, epilogue);
  };
  if (gated) {
    launch.operator()<SwiGlu, SwiGluBackward>();
  } else {
    launch.operator()<GeluTanh, Chain<GeluTanh>>();
  }
  if (has_bias) raw::SumInto(args.bias_grad, gated ? args.hidden_grad : shares);
}

}  // namespace

void RegisterActivatedProduct() {
  activated_product.Register(DeviceType::kCuda, ActivatedProduct);
  activated_product_backward.Register(DeviceType::kCuda, ActivatedProductBackward);
}

}  // namespace infini_train::kernels::cuda
