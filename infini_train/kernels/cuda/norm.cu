// A block holds a whole row in its threads' registers, so each value is read once.

#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kMaxNormThreads = 1024;

// One thread's share of a row: kPacks packs of kWidth, spread across the block.
template <int kWidth, int kPacks>
struct RowShare {
  static constexpr int kSize = kWidth * kPacks;
  static constexpr int kMaxWidth = kSize * kMaxNormThreads;
  using Values = std::array<float, kSize>;

  struct Fetched {
    Fetch<kWidth> packs[kPacks];
    DType dtype;

    // Zero past the end of the row.
    __device__ Values values() const {
      Values all;
#pragma unroll
      for (int i = 0; i < kSize; ++i) all[i] = packs[i / kWidth].values(dtype)[i % kWidth];
      return all;
    }
  };

  int threads() const { return RoundUp(CeilDiv(width, kSize), kWarpSize); }

  __device__ int Column(int pack) const { return (pack * blockDim.x + threadIdx.x) * kWidth; }
  __device__ bool Holds(int i) const { return Column(i / kWidth) < width; }

  __device__ Fetched Get(Operand from, int64_t row) const {
    Fetched fetched{.dtype = from.dtype};
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      if (Column(pack) < width) fetched.packs[pack] = {from, row * width + Column(pack)};
    }
    return fetched;
  }

  __device__ void Put(Operand to, int64_t row, const Values& values) const {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      Pack<kWidth> part;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) part[lane] = values[pack * kWidth + lane];
      if (Column(pack) < width) Store(to, row * width + Column(pack), part);
    }
  }

  int width;
};

using VectorShare = RowShare<kVector, 2>;
using GeneralShare = RowShare<1, 32>;

// Choosing among dtypes at run time takes so many instructions that it shows, so the usual ones are compiled
// in. The stream is x, the sum and their gradients; the narrow rows are the others.
struct AnyDTypes {
  __device__ static Operand Stream(Operand rows) { return rows; }
  __device__ static Operand Narrow(Operand rows) { return rows; }
};

template <DType kStream>
struct BFloat16Branches {
  __device__ static Operand Stream(Operand rows) { return {rows.data, kStream}; }
  __device__ static Operand Narrow(Operand rows) { return {rows.data, DType::kBFloat16}; }
};

struct NormOperands {
  Operand out, sum, normalized, x, branch, weight, bias;
  float* inverse_std;
  float epsilon;
  bool center;
};

template <typename Share, typename DTypes>
__global__ void __launch_bounds__(kMaxNormThreads) NormKernel(const NormOperands p, const Share share) {
  const int64_t row = blockIdx.x;
  const auto x = share.Get(DTypes::Stream(p.x), row), branch = share.Get(DTypes::Narrow(p.branch), row);
  const auto weight = share.Get(p.weight, 0), bias = share.Get(p.bias, 0);

  auto values = x.values();
  const auto addends = branch.values();
  float total = 0;
#pragma unroll
  for (int i = 0; i < Share::kSize; ++i) total += values[i] += addends[i];
  share.Put(DTypes::Stream(p.sum), row, values);

  const float mean = p.center ? BlockReduce(total, Plus()) / share.width : 0;
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Share::kSize; ++i) {
    values[i] -= mean;
    if (share.Holds(i)) squares += values[i] * values[i];
  }
  const float scale = rsqrtf(BlockReduce(squares, Plus()) / share.width + p.epsilon);
  if (threadIdx.x == 0) p.inverse_std[row] = scale;
#pragma unroll
  for (float& value : values) value *= scale;
  share.Put(DTypes::Narrow(p.normalized), row, values);

  const auto gains = weight.values(), shifts = bias.values();
#pragma unroll
  for (int i = 0; i < Share::kSize; ++i)
    values[i] = values[i] * InvertibleGain(gains[i], p.out.dtype) + shifts[i];
  share.Put(DTypes::Narrow(p.out), row, values);
}

struct NormBackwardOperands {
  Operand x_grad, branch_grad, out_grad, sum_grad, normalized, weight;
  Operand weight_shares, bias_shares;  // (blocks, width)
  const float* inverse_std;
  int64_t rows;
  bool center, weighted;
};

// Each block takes many rows, and sums its share of the weight's and the bias's gradients as it goes.
template <typename Share, typename DTypes>
__global__ void __launch_bounds__(kMaxNormThreads)
    NormBackwardKernel(const NormBackwardOperands p, const Share share) {
  auto gains = share.Get(p.weight, 0).values();
#pragma unroll
  for (float& gain : gains) gain = InvertibleGain(gain, p.normalized.dtype);
  typename Share::Values weight_share = {}, bias_share = {};
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const auto out_grad = share.Get(DTypes::Narrow(p.out_grad), row),
               normalized = share.Get(DTypes::Narrow(p.normalized), row);
    const auto sum_grad = share.Get(DTypes::Stream(p.sum_grad), row);
    const float scale = p.inverse_std[row];

    auto grads = out_grad.values();
    auto units = normalized.values();
    if (p.weighted) {
#pragma unroll
      for (int i = 0; i < Share::kSize; ++i) {
        asm volatile("" : "+f"(gains[i]));  // There are no registers to keep the reciprocals in.
        units[i] *= math::Reciprocal(gains[i]);
      }
    }
    float2 sums = {};
#pragma unroll
    for (int i = 0; i < Share::kSize; ++i) {
      weight_share[i] += grads[i] * units[i];
      bias_share[i] += grads[i];
      grads[i] *= gains[i];
      sums = Plus()(sums, {grads[i], grads[i] * units[i]});
    }
    sums = BlockReduce(sums, Plus());
    const float mean = p.center ? sums.x / share.width : 0;
    const float along = sums.y / share.width;

    const auto bypass = sum_grad.values();
#pragma unroll
    for (int i = 0; i < Share::kSize; ++i)
      grads[i] = bypass[i] + scale * (grads[i] - mean - units[i] * along);
    share.Put(DTypes::Stream(p.x_grad), row, grads);
    share.Put(DTypes::Narrow(p.branch_grad), row, grads);
  }
  share.Put(p.weight_shares, blockIdx.x, weight_share);
  share.Put(p.bias_shares, blockIdx.x, bias_share);
}

using Operands = std::initializer_list<Operand>;

bool AreAll(Operands operands, DType dtype) {
  return std::ranges::all_of(operands, [&](Operand x) { return !x || x.dtype == dtype; });
}

// Calls `body` with the fastest share and dtypes that suit the rows.
template <typename Body>
void WithShare(const Tensor& rows, Operands stream, Operands narrow, Operands weights, const Body& body) {
  INFINI_CHECK(rows.size(1) <= GeneralShare::kMaxWidth,
               "[norm] rows of {} values are past the GPU's limit of {}", rows.size(1),
               GeneralShare::kMaxWidth);
  const int width = rows.size(1);
  const bool vectors = width <= VectorShare::kMaxWidth && AllowVectors(width, stream) &&
                       AllowVectors(width, narrow) && AllowVectors(width, weights);
  if (!vectors) return body(GeneralShare{width}, AnyDTypes());
  if (AreAll(narrow, DType::kBFloat16)) {
    if (AreAll(stream, DType::kFloat32)) return body(VectorShare{width}, BFloat16Branches<DType::kFloat32>());
    if (AreAll(stream, DType::kBFloat16))
      return body(VectorShare{width}, BFloat16Branches<DType::kBFloat16>());
  }
  body(VectorShare{width}, AnyDTypes());
}

void Norm(const NormArgs& args) {
  const auto [out, sum, normalized, x, branch, weight, bias] =
      OperandsOf<7>({args.out, args.sum, args.normalized, args.x, args.branch, args.weight, args.bias}, 3);
  CheckFloat32(args.x.dtype(), "norm");
  const NormOperands p{out,
                       sum,
                       normalized,
                       x,
                       branch,
                       weight,
                       bias,
                       args.inverse_std.mutable_data<float>(),
                       static_cast<float>(args.epsilon),
                       args.center};
  WithShare(args.x, {x, sum}, {out, normalized, branch}, {weight, bias},
            [&]<typename Share, typename DTypes>(Share share, DTypes /*dtypes*/) {
              Launch(NormKernel<Share, DTypes>, args.x.device(), {args.x.size(0), dim3(share.threads())}, p,
                     share);
            });
}

void NormBackward(const NormBackwardArgs& args) {
  const auto [x_grad, branch_grad, out_grad, sum_grad, normalized, weight] = OperandsOf<6>(
      {args.x_grad, args.branch_grad, args.out_grad, args.sum_grad, args.normalized, args.weight}, 2);
  NormBackwardOperands p{x_grad,
                         branch_grad,
                         out_grad,
                         sum_grad,
                         normalized,
                         weight,
                         {},
                         {},
                         args.inverse_std.data<float>(),
                         args.out_grad.size(0),
                         args.center,
                         args.weighted};
  const Device device = args.out_grad.device();
  WithShare(args.out_grad, {x_grad, sum_grad}, {branch_grad, out_grad, normalized}, {weight},
            [&]<typename Share, typename DTypes>(Share share, DTypes /*dtypes*/) {
              // As many blocks as run at once.
              const int threads = share.threads();
              const int64_t blocks = std::min<int64_t>(
                  p.rows, PropertiesOf(device).multiProcessorCount * (kMaxNormThreads / threads));
              const Shape shape = args.out_grad.shape().With(0, blocks);
              const auto shares_for = [&](const Destination& grad) {
                return grad.tensor.defined() ? Tensor::Empty(shape, DType::kFloat32, device) : Tensor();
              };
              const Tensor weight_shares = shares_for(args.weight_grad);
              const Tensor bias_shares = shares_for(args.bias_grad);
              p.weight_shares = Operand::Output(weight_shares);
              p.bias_shares = Operand::Output(bias_shares);
              Launch(NormBackwardKernel<Share, DTypes>, device, {blocks, dim3(threads)}, p, share);
              if (weight_shares.defined()) raw::SumInto(args.weight_grad, weight_shares);
              if (bias_shares.defined()) raw::SumInto(args.bias_grad, bias_shares);
            });
}

}  // namespace

void RegisterNorm() {
  norm.Register(DeviceType::kCuda, Norm);
  norm_backward.Register(DeviceType::kCuda, NormBackward);
}

}  // namespace infini_train::kernels::cuda
