// A thread turns eight pairs in each of a few heads, which share their angles.

#include "infini_train/kernels/cuda/attention.h"
#include "infini_train/kernels/cuda/eight.cuh"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kRopeThreads = 256;
constexpr int kRopeHeads = 2;

struct RopeOperands {
  BFloat16* out;
  const BFloat16* in;
  Operand cos, sin;
  int64_t angle_strides[2];  // Between sequences, and tokens.
  unsigned threads, length, heads, turned_heads, half;
  Rotate rotate;
};

__global__ void __launch_bounds__(kRopeThreads) RopeKernel(const RopeOperands p) {
  const unsigned thread = blockIdx.x * kRopeThreads + threadIdx.x;
  if (thread >= p.threads) return;
  const unsigned per_head = p.half / 8, groups = (p.heads + kRopeHeads - 1) / kRopeHeads;
  const unsigned column = thread % per_head * 8, first_head = thread / per_head % groups * kRopeHeads;
  const unsigned token = thread / per_head / groups;
  const int64_t start = (int64_t{token} * p.heads + first_head) * 2 * p.half + column;

  Eight<BFloat16> halves[kRopeHeads][2];
#pragma unroll
  for (int i = 0; i < 2 * kRopeHeads; ++i) {
    if (first_head + i / 2 < p.heads) halves[i / 2][i % 2] = Eight<BFloat16>::At(p.in, start + i * p.half);
  }
  const int64_t angle =
      token / p.length * p.angle_strides[0] + token % p.length * p.angle_strides[1] + column;
  const Pack<kVector> cos[] = {Load<kVector>(p.cos, angle), Load<kVector>(p.cos, angle + kVector)};
  const Pack<kVector> sin[] = {Load<kVector>(p.sin, angle), Load<kVector>(p.sin, angle + kVector)};
#pragma unroll
  for (int i = 0; i < 2 * kRopeHeads; ++i) {
    const unsigned head = first_head + i / 2;
    const Pack<8> x = halves[i / 2][0].values(), y = halves[i / 2][1].values();
    const auto turned = Eight<BFloat16>::Of([&](int j) {
      return p.rotate(x[j], y[j], cos[j / kVector][j % kVector], sin[j / kVector][j % kVector])[i % 2];
    });
    (head < p.turned_heads ? turned : halves[i / 2][i % 2])
        .StoreIf(head < p.heads, p.out + start + i * p.half);
  }
}

}  // namespace

void Rope(const RopeArgs& args) {
  const Tensor& in = args.in;
  const Shape pairs = {in.size(0), in.size(1), 1, in.size(3) / 2};
  const Tensor cos = raw::Expand(args.cos, pairs), sin = raw::Expand(args.sin, pairs);
  const int64_t threads = pairs.numel() / 8 * CeilDiv(in.size(2), kRopeHeads);
  const bool suits = in.dtype() == DType::kBFloat16 && in.is_contiguous() &&
                     (in.offset() | pairs[3]) % 8 == 0 && threads > 0 && threads < (1LL << 31) &&
                     cos.strides() == sin.strides() && cos.stride(3) == 1 &&
                     AllowVectors(cos.stride(0) | cos.stride(1), {Operand::Input(cos), Operand::Input(sin)});
  if (!suits) return RopeInSteps(args);
  const auto narrow = [](int64_t size) { return static_cast<unsigned>(size); };
  Launch(RopeKernel, in.device(), {CeilDiv(threads, kRopeThreads), kRopeThreads},
         RopeOperands{args.out.mutable_data<BFloat16>(),
                      in.data<BFloat16>(),
                      Operand::Input(cos),
                      Operand::Input(sin),
                      {cos.stride(0), cos.stride(1)},
                      narrow(threads),
                      narrow(in.size(1)),
                      narrow(in.size(2)),
                      narrow(args.turned_heads),
                      narrow(pairs[3]),
                      {args.inverse}});
}

}  // namespace infini_train::kernels::cuda
