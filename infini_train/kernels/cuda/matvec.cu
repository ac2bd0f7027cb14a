#include "infini_train/core/view.h"
#include "infini_train/kernels/cuda/overlap.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/decode.h"

// Each block keeps all of x in shared memory and streams tiles of 16 weight rows past it, a slice at a time.
// The tensor cores multiply, so up to eight rows of x cost what one does. A sum may take its terms in any
// order, so a thread's 16 bytes of a weight row serve as its fragments just as they lie in memory.
namespace infini_train::kernels::cuda {
namespace {

constexpr int kMatvecRows = 8;
constexpr int kWidestFusedNorm = 4096;

struct Matvec {
  Operand out, x, sum, branch, gain, shift;
  const std::byte* weight;
  const float* scales;
  const float* bias;
  int rows, inputs, outputs;
  int row_bytes;  // Of the weight.
  int slices;     // In a tile.
  int tiles;
  int x_stride;     // In shared memory, where zeros fill up the last slice.
  float per_input;  // 1 / inputs
  float epsilon;
  bool center;
  Epilogue epilogue;

  // The two weight rows of a tile that this thread works on: a gate and its value, or two outputs.
  __device__ int2 RowsOf(int tile) const {
    const int group = threadIdx.x % kWarpSize / 4;
    if (epilogue == Epilogue::kSwiGlu) return {tile * 8 + group, tile * 8 + group + outputs};
    return {tile * 16 + group, tile * 16 + group + 8};
  }
  __device__ int2 ClampedRowsOf(int tile) const {
    const int2 pair = RowsOf(tile);
    const int last = (epilogue == Epilogue::kSwiGlu ? 2 * outputs : outputs) - 1;
    return {min(pair.x, last), min(pair.y, last)};
  }
};

// A thread's share of its block's slices, kDepth of which are always on their way to shared memory. It reads
// only what it copied itself, so it needs no barrier.
template <int kThreads, int kDepth>
class WeightStream {
 public:
  __device__ WeightStream(const Matvec& p, uint4* ring) : p_(p), ring_(ring + threadIdx.x) {
#pragma unroll 1
    for (int i = 0; i < kDepth; ++i) Refill();
  }

  // Where in a row this thread's 16 bytes of a slice start.
  __device__ static int ByteOf(int slice) {
    return slice * 2 * kThreads + threadIdx.x / kWarpSize * 64 + threadIdx.x % 4 * 16;
  }

  __device__ void Await(uint4& first, uint4& second) const {
    asm volatile("cp.async.wait_group %0;" ::"n"(kDepth - 1) : "memory");
    first = ring_[2 * slot_ * kThreads];
    second = ring_[(2 * slot_ + 1) * kThreads];
  }

  // Hands the slot that Await read to a later slice.
  __device__ void Refill() {
    if (tile_ < p_.tiles) {
      const int2 rows = p_.ClampedRowsOf(tile_);
      StartCopy(ring_ + 2 * slot_ * kThreads, rows.x);
      StartCopy(ring_ + (2 * slot_ + 1) * kThreads, rows.y);
      if (++slice_ == p_.slices) slice_ = 0, tile_ += gridDim.x;
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    slot_ = slot_ + 1 == kDepth ? 0 : slot_ + 1;
  }

 private:
  // No eviction hint: with one, CUDA 13.0 assembles an illegal instruction for Hopper.
  __device__ void StartCopy(uint4* to, int row) const {
    const bool inside = ByteOf(slice_) < p_.row_bytes;
    const std::byte* from = p_.weight + int64_t{row} * p_.row_bytes + (inside ? ByteOf(slice_) : 0);
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                 "l"(from), "r"(inside ? 16 : 0)
                 : "memory");
  }

  const Matvec& p_;
  uint4* ring_;
  int tile_ = blockIdx.x, slice_ = 0, slot_ = 0;
};

// sums += the products of four values in each of two weight rows with four of x, as words of two.
template <typename T>
__device__ void MultiplyAdd(float4& sums, uint2 first, uint2 second, uint2 x) {
#define INFINI_MMA(TYPE)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)               \
      : "r"(first.x), "r"(second.x), "r"(first.y), "r"(second.y), "r"(x.x), "r"(x.y))
  if constexpr (std::is_same_v<T, BFloat16>) {
    INFINI_MMA("bf16");
  } else {
    INFINI_MMA("f16");
  }
#undef INFINI_MMA
}

// Four int8 values as T, exactly. One is its low seven bits less its high bit, and either part can be written
// into the mantissa of a power of two whose last place is 1.
template <typename T>
__device__ uint2 WidenInt8(uint32_t bytes) {
  using Pair = std::conditional_t<std::is_same_v<T, BFloat16>, __nv_bfloat162, __half2>;
  constexpr uint32_t kPower = std::is_same_v<T, BFloat16> ? 0x43434343 : 0x64646464;
  const auto widen = [&](uint32_t selector) {
    const uint32_t low = __byte_perm(bytes & 0x7f7f7f7f, kPower, selector);
    const uint32_t high = __byte_perm(bytes & 0x80808080, kPower, selector);
    const Pair difference = __hsub2(reinterpret_cast<const Pair&>(low), reinterpret_cast<const Pair&>(high));
    return reinterpret_cast<const uint32_t&>(difference);
  };
  return make_uint2(widen(0x4140), widen(0x4342));
}

template <typename T, int kThreads>
__device__ void StageRows(const Matvec& p, T* staged) {
  AwaitEarlierKernels();
  for (int row = 0; row < p.rows; ++row) {
    const auto* from = reinterpret_cast<const uint4*>(static_cast<const T*>(p.x.data) + row * p.inputs);
    auto* to = reinterpret_cast<uint4*>(staged + row * p.x_stride);
#pragma unroll 4
    for (int i = threadIdx.x; i < p.inputs / 8; i += kThreads) to[i] = from[i];
  }
}

// Every block takes the norm for itself, which costs less than a kernel would.
template <typename T, int kThreads>
__device__ void StageNormedRows(const Matvec& p, T* staged) {
  constexpr int kPacks = kWidestFusedNorm / (kVector * kThreads);
  const auto for_each_pack = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int column = (i * kThreads + threadIdx.x) * kVector;
      if (column < p.inputs) body(i, column);
    }
  };
  // With constant dtypes, the loads are single instructions.
  const auto floats = [](Operand operand) { return Operand{operand.data, DType::kFloat32}; };
  Pack<kVector> gain[kPacks], shift[kPacks];
  for_each_pack([&](int i, int column) {
    gain[i] = Load<kVector>(floats(p.gain), column);
    shift[i] = Load<kVector>(floats(p.shift), column);
  });
  AwaitEarlierKernels();

#pragma unroll 1
  for (int row = 0; row < p.rows; ++row) {
    Pack<kVector> values[kPacks];
    Fetch<kVector> branch[kPacks];
    for_each_pack([&](int i, int column) {
      values[i] = Load<kVector>(floats(p.x), row * p.inputs + column);
      branch[i] = Fetch<kVector>(Operand{p.branch.data, DTypeOf<T>()}, row * p.inputs + column);
    });
    float total = 0, squares = 0;
    for_each_pack([&](int i, int column) {
      const Pack<kVector> added = branch[i].values(DTypeOf<T>());
      for (int j = 0; j < kVector; ++j) total += values[i][j] += added[j];
      if (blockIdx.x == 0) Store(floats(p.sum), row * p.inputs + column, values[i]);
    });
    const float mean = p.center ? BlockReduce(total, Plus()) * p.per_input : 0;
    for_each_pack([&](int i, int /*column*/) {
      for (int j = 0; j < kVector; ++j) values[i][j] -= mean, squares += values[i][j] * values[i][j];
    });
    const float scale = rsqrtf(BlockReduce(squares, Plus()) * p.per_input + p.epsilon);
    for_each_pack([&](int i, int column) {
      Pack<kVector>& v = values[i];
      for (int j = 0; j < kVector; ++j) v[j] = v[j] * scale * gain[i][j] + shift[i][j];
      *reinterpret_cast<uint2*>(staged + row * p.x_stride + column) =
          make_uint2(Join<T>(v[0], v[1]), Join<T>(v[2], v[3]));
    });
  }
}

// For one row of x, from the finished products with a thread's two weight rows.
template <typename T>
__device__ void WriteOutputs(const Matvec& p, int row, int2 columns, float first, float second) {
  const auto write = [&](int column, float value) {
    if (row >= p.rows || column >= p.outputs) return;
    const int64_t index = int64_t{row} * p.outputs + column;
    if (p.out.dtype == DType::kFloat32) {
      static_cast<float*>(p.out.data)[index] = value;
    } else {
      static_cast<T*>(p.out.data)[index] = T(value);
    }
  };
  write(columns.x, Apply(p.epilogue, first, second));
  if (p.epilogue != Epilogue::kSwiGlu) write(columns.y, Apply(p.epilogue, second, 0));
}

template <typename T, bool kInt8, int kThreads, int kDepth>
__global__ void __launch_bounds__(kThreads, 2) MatvecKernel(const __grid_constant__ Matvec p) {
  extern __shared__ uint4 matvec_memory[];
  auto* by_thread =
      reinterpret_cast<float4*>(matvec_memory + 2 * kDepth * kThreads);  // For two tiles in turn.
  T* staged = reinterpret_cast<T*>(by_thread + 2 * kThreads);

  LetNextKernelStart();
  WeightStream<kThreads, kDepth> weights(p, matvec_memory);
  for (int row = 0; row < p.rows; ++row) {
    for (int i = p.inputs + threadIdx.x; i < p.x_stride; i += kThreads) staged[row * p.x_stride + i].bits = 0;
  }
  if (p.gain) {
    StageNormedRows<T, kThreads>(p, staged);
  } else {
    StageRows<T, kThreads>(p, staged);
  }
  __syncthreads();

  const int lane = threadIdx.x % kWarpSize;
  const bool finishes = threadIdx.x < kWarpSize;
  const T* x = staged + min(lane / 4, p.rows - 1) * p.x_stride;
  for (int tile = blockIdx.x, turn = 0; tile < p.tiles; tile += gridDim.x, turn ^= kThreads) {
    const int2 rows = p.ClampedRowsOf(tile);
    float2 scale = {1, 1}, bias = {0, 0};
    if (finishes && kInt8) scale = make_float2(p.scales[rows.x], p.scales[rows.y]);
    if (finishes && p.bias != nullptr) bias = make_float2(p.bias[rows.x], p.bias[rows.y]);

    float4 sums = {};
    for (int slice = 0; slice < p.slices; ++slice) {
      const auto* inputs = reinterpret_cast<const uint4*>(x + weights.ByteOf(slice) / (kInt8 ? 1 : 2));
      const uint4 u = inputs[0];
      uint4 a, b;
      weights.Await(a, b);
      if constexpr (kInt8) {
        const uint4 v = inputs[1];
        MultiplyAdd<T>(sums, WidenInt8<T>(a.x), WidenInt8<T>(b.x), make_uint2(u.x, u.y));
        MultiplyAdd<T>(sums, WidenInt8<T>(a.y), WidenInt8<T>(b.y), make_uint2(u.z, u.w));
        MultiplyAdd<T>(sums, WidenInt8<T>(a.z), WidenInt8<T>(b.z), make_uint2(v.x, v.y));
        MultiplyAdd<T>(sums, WidenInt8<T>(a.w), WidenInt8<T>(b.w), make_uint2(v.z, v.w));
      } else {
        MultiplyAdd<T>(sums, make_uint2(a.x, a.y), make_uint2(b.x, b.y), make_uint2(u.x, u.y));
        MultiplyAdd<T>(sums, make_uint2(a.z, a.w), make_uint2(b.z, b.w), make_uint2(u.z, u.w));
      }
      weights.Refill();
    }

    by_thread[turn + threadIdx.x] = sums;
    __syncthreads();
    if (!finishes) continue;
#pragma unroll
    for (int other = kWarpSize; other < kThreads; other += kWarpSize) {
      const float4 part = by_thread[turn + other + lane];
      sums.x += part.x, sums.y += part.y, sums.z += part.z, sums.w += part.w;
    }
    WriteOutputs<T>(p, lane % 4 * 2, p.RowsOf(tile), sums.x * scale.x + bias.x, sums.z * scale.y + bias.y);
    WriteOutputs<T>(p, lane % 4 * 2 + 1, p.RowsOf(tile), sums.y * scale.x + bias.x,
                    sums.w * scale.y + bias.y);
  }
}

bool IsAligned16(const Tensor& x) { return !x.defined() || x.offset() * SizeOf(x.dtype()) % 16 == 0; }

// For the dtypes that Autocast gives a float32 model.
bool CanFuseNorm(const MatvecArgs& args) {
  const auto is = [](const Tensor& x, DType dtype) {
    return !x.defined() || (x.dtype() == dtype && IsAligned16(x));
  };
  return args.x.size(1) <= kWidestFusedNorm && is(args.x, DType::kFloat32) &&
         is(args.norm.branch, args.dtype) && is(args.norm.weight, DType::kFloat32) &&
         is(args.norm.bias, DType::kFloat32);
}

template <int kThreads, int kDepth>
void MatvecAs(const MatvecArgs& args) {
  const Device device = args.out.device();
  const cudaDeviceProp& gpu = PropertiesOf(device);
  const bool int8 = args.scales.defined();
  const int64_t rows = args.x.size(0), inputs = args.x.size(1), outputs = args.out.size(1);
  const int64_t row_bytes = inputs * SizeOf(args.weight.dtype());
  const int64_t slices = CeilDiv(row_bytes, 2 * kThreads);
  const int64_t x_stride =
      slices * kThreads * (int8 ? 2 : 1) + (int8 ? 8 : 32);  // Rows start in different banks.
  constexpr int kFixedBytes = (kDepth + 1) * 2 * kThreads * 16;
  const int64_t room =
      (static_cast<int64_t>(gpu.sharedMemPerBlockOptin) - kFixedBytes - 1024) / (2 * x_stride);
  const int64_t rows_at_once = std::min<int64_t>(room, kMatvecRows);
  // Several passes over an int8 weight still move less than widening it does.
  if (!IsHalf(args.dtype) || row_bytes % 16 != 0 || !IsAligned16(args.weight) || !IsAligned16(args.x) ||
      rows > rows_at_once * (int8 ? 4 : 1)) {
    return MatvecInSteps(args);
  }
  const MatvecArgs::Norm& norm = args.norm;
  if (norm.weight.defined() && (rows > rows_at_once || !CanFuseNorm(args))) {
    return MatvecAs<kThreads, kDepth>(AfterNorm(args));
  }

  const int64_t tiles = CeilDiv(outputs, args.epilogue == Epilogue::kSwiGlu ? 8 : 16);
  Matvec p{.out = Operand::Output(args.out),
           .x = Operand::Input(args.x),
           .sum = Operand::Output(norm.sum),
           .branch = Operand::Input(norm.branch),
           .gain = Operand::Input(norm.weight),
           .shift = Operand::Input(norm.bias),
           .weight = static_cast<const std::byte*>(args.weight.data()),
           .scales = int8 ? args.scales.data<float>() : nullptr,
           .bias = args.bias.defined() ? args.bias.data<float>() : nullptr,
           .inputs = static_cast<int>(inputs),
           .outputs = static_cast<int>(outputs),
           .row_bytes = static_cast<int>(row_bytes),
           .slices = static_cast<int>(slices),
           .tiles = static_cast<int>(tiles),
           .x_stride = static_cast<int>(x_stride),
           .per_input = 1.0F / inputs,
           .epsilon = static_cast<float>(norm.epsilon),
           .center = norm.center,
           .epilogue = args.epilogue};
  // A block on each multiprocessor leaves room for one of the next kernel. All get equally many tiles.
  const int64_t most = gpu.multiProcessorCount *
                       (tiles <= 2 * gpu.multiProcessorCount ? Tunable("SMALL", 1) : Tunable("BIG", 1));
  const int64_t blocks = CeilDiv(tiles, CeilDiv(tiles, most));
  const bool bfloat16 = true;  // TUNE
  const auto kernel =
      int8 ? MatvecKernel<BFloat16, true, kThreads, kDepth> : MatvecKernel<BFloat16, false, kThreads, kDepth>;
  if (args.dtype != DType::kBFloat16 && bfloat16) return MatvecInSteps(args);
  for (int64_t row = 0; row < rows; row += rows_at_once) {
    p.rows = std::min(rows_at_once, rows - row);
    LaunchOverlapped(kernel, device,
                     {blocks, kThreads, static_cast<int>(kFixedBytes + 2 * p.rows * x_stride)}, p);
    p.x = p.x + p.rows * inputs;
    p.out = p.out + p.rows * outputs;
  }
}

void MatvecTuned(const MatvecArgs& args) {
  const int variant = Tunable("VARIANT", 0);
  if (variant == 0) return MatvecAs<256, 8>(args);
  if (variant == 1) return MatvecAs<256, 5>(args);
  if (variant == 2) return MatvecAs<256, 10>(args);
  MatvecAs<512, 4>(args);
}

}  // namespace

void RegisterMatvec() { matvec.Register(DeviceType::kCuda, MatvecTuned); }

}  // namespace infini_train::kernels::cuda
