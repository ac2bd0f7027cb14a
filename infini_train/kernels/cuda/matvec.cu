#include <algorithm>

#include "infini_train/core/view.h"
#include "infini_train/kernels/cuda/overlap.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/decode.h"

// Each block keeps all of x in shared memory and streams tiles of 16 weight rows past it, a slice at a time.
// The tensor cores multiply, so up to eight rows of x cost what one does. A sum may take its terms in any
// order, so a thread's 16 bytes of a weight row serve as its fragments just as they lie in memory. See also
// Note [Overlapped launches] in overlap.cuh.
namespace infini_train::kernels::cuda {
namespace {

constexpr int kMatvecThreads = 256;
constexpr int kWidestFusedNorm = 4096;

struct WeightProduct {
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

  // A tile is 16 outputs, or else eight gates and then their values.
  __device__ bool gated() const { return epilogue == Epilogue::kSwiGlu; }
  __device__ int OutputOf(int tile, int row) const { return gated() ? tile * 8 + row % 8 : tile * 16 + row; }
  __device__ int WeightRow(int tile, int row) const {
    return min(OutputOf(tile, row), outputs - 1) + (gated() && row >= 8 ? outputs : 0);
  }
};

// Copies 16 bytes to shared memory in the background, or zeros unless `is_real`. It gives no eviction hint:
// with one, CUDA 13.0 assembles an illegal instruction for Hopper.
__device__ void StartPieceCopy(uint4* to, const void* from, bool is_real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(from), "r"(is_real ? 16 : 0)
               : "memory");
}

// A warp's share of its block's slices, kDepth of which are always on their way to shared memory: one line of
// 128 bytes from each of the tile's rows. It reads only what it copied itself, so it waits for no other warp.
class WeightStream {
 public:
  static constexpr int kDepth = 4;
  static constexpr int kSliceWidth = kMatvecThreads / kWarpSize * 128;
  static constexpr int kBytes = kDepth * 16 * kSliceWidth;

  __device__ WeightStream(const WeightProduct& p, uint4* memory)
      : p_(p), ring_(memory + threadIdx.x / kWarpSize * kDepth * 128) {
#pragma unroll 1
    for (int i = 0; i < kDepth; ++i) Refill();
  }

  // Where in a row this warp's line of a slice starts.
  __device__ static int LineOf(int slice) { return slice * kSliceWidth + threadIdx.x / kWarpSize * 128; }

  __device__ void Await() const {
    asm volatile("cp.async.wait_group %0;" ::"n"(kDepth - 1) : "memory");
    __syncwarp();
  }

  // One of a line's eight pieces. Odd rows swap their halves, so that neighbours' reads span all banks.
  __device__ uint4& At(int row, int piece) const {
    return ring_[slot_ * 128 + row * 8 + (piece ^ row % 2 * 4)];
  }

  // Hands the slot that has been read to a later slice.
  __device__ void Refill() {
    __syncwarp();
    if (tile_ < p_.tiles) {
      const int piece = threadIdx.x % 8, start = LineOf(slice_) + 16 * piece;
      const bool inside = start < p_.row_bytes;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 4 * i + threadIdx.x % kWarpSize / 8;
        const std::byte* from =
            p_.weight + int64_t{p_.WeightRow(tile_, row)} * p_.row_bytes + (inside ? start : 0);
        StartPieceCopy(&At(row, piece), from, inside);
      }
      if (++slice_ == p_.slices) slice_ = 0, tile_ += gridDim.x;
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    slot_ = slot_ + 1 == kDepth ? 0 : slot_ + 1;
  }

 private:
  const WeightProduct& p_;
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

template <typename T>
__device__ void StageRows(const WeightProduct& p, T* staged) {
  AwaitEarlierKernels();
  for (int row = 0; row < p.rows; ++row) {
    const auto* from = reinterpret_cast<const uint4*>(static_cast<const T*>(p.x.data) + row * p.inputs);
    auto* to = reinterpret_cast<uint4*>(staged + row * p.x_stride);
    for (int i = threadIdx.x; i < p.inputs / 8; i += kMatvecThreads) StartPieceCopy(to + i, from + i);
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Every block takes the norm for itself, which costs less than a kernel would.
template <typename T>
__device__ void StageNormedRows(const WeightProduct& p, T* staged) {
  constexpr int kPacks = kWidestFusedNorm / (kVector * kMatvecThreads);
  const auto for_each_pack = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int column = (i * kMatvecThreads + threadIdx.x) * kVector;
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
__device__ void WriteOutputs(const WeightProduct& p, int row, int tile, float first, float second) {
  const auto write = [&](int column, float value) {
    if (row >= p.rows || column >= p.outputs) return;
    const int64_t index = int64_t{row} * p.outputs + column;
    if (p.out.dtype == DType::kFloat32) {
      static_cast<float*>(p.out.data)[index] = value;
    } else {
      static_cast<T*>(p.out.data)[index] = T(value);
    }
  };
  const int own = threadIdx.x % kWarpSize / 4;
  write(p.OutputOf(tile, own), Apply(p.epilogue, first, second));
  if (!p.gated()) write(p.OutputOf(tile, own + 8), Apply(p.epilogue, second, 0));
}

// sums[g] += the products of 16 bytes of two weight rows with the inputs at x[g].
template <typename T, bool kInt8, int kGroups>
__device__ void MultiplyPieces(float4 (&sums)[kGroups], uint4 a, uint4 b, const T* const (&x)[kGroups],
                               int byte) {
  const auto step = [&](uint2 a0, uint2 b0, uint2 a1, uint2 b1, int column) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const uint4 inputs = *reinterpret_cast<const uint4*>(x[g] + column);
      MultiplyAdd<T>(sums[g], a0, b0, make_uint2(inputs.x, inputs.y));
      MultiplyAdd<T>(sums[g], a1, b1, make_uint2(inputs.z, inputs.w));
    }
  };
  if constexpr (kInt8) {
    step(WidenInt8<T>(a.x), WidenInt8<T>(b.x), WidenInt8<T>(a.y), WidenInt8<T>(b.y), byte);
    step(WidenInt8<T>(a.z), WidenInt8<T>(b.z), WidenInt8<T>(a.w), WidenInt8<T>(b.w), byte + 8);
  } else {
    step(make_uint2(a.x, a.y), make_uint2(b.x, b.y), make_uint2(a.z, a.w), make_uint2(b.z, b.w), byte / 2);
  }
}

// For up to kGroups groups of eight rows of x.
template <typename T, bool kInt8, int kGroups>
__global__ void __launch_bounds__(kMatvecThreads, 2) MatvecKernel(const __grid_constant__ WeightProduct p) {
  extern __shared__ uint4 matvec_memory[];
  // Each thread's sums, for two tiles in turn.
  auto* by_thread =
      reinterpret_cast<float4(*)[kGroups][kMatvecThreads]>(matvec_memory + WeightStream::kBytes / 16);
  T* staged = reinterpret_cast<T*>(by_thread + 2);

  LetNextKernelStart();
  WeightStream weights(p, matvec_memory);
  for (int row = 0; row < p.rows; ++row) {
    for (int i = p.inputs + threadIdx.x; i < p.x_stride; i += kMatvecThreads)
      staged[row * p.x_stride + i].bits = 0;
  }
  if (kGroups == 1 && p.gain) {
    StageNormedRows<T>(p, staged);
  } else {
    StageRows<T>(p, staged);
  }
  __syncthreads();

  // A lane multiplies the tile's rows `own` and `own + 8`, and supplies row `own` of each group of x.
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, own = lane / 4;
  const T* x[kGroups];
  for (int g = 0; g < kGroups; ++g) x[g] = staged + min(8 * g + own, p.rows - 1) * p.x_stride;
  for (int tile = blockIdx.x, turn = 0; tile < p.tiles; tile += gridDim.x, turn ^= 1) {
    const int first = p.WeightRow(tile, own), second = p.WeightRow(tile, own + 8);
    float2 scale = {1, 1}, bias = {0, 0};
    if (warp < kGroups && kInt8) scale = make_float2(p.scales[first], p.scales[second]);
    if (warp < kGroups && p.bias != nullptr) bias = make_float2(p.bias[first], p.bias[second]);

    float4 sums[kGroups] = {};
    for (int slice = 0; slice < p.slices; ++slice) {
      weights.Await();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int piece = 4 * half + lane % 4;
        MultiplyPieces<T, kInt8>(sums, weights.At(own, piece), weights.At(own + 8, piece), x,
                                 WeightStream::LineOf(slice) + 16 * piece);
      }
      weights.Refill();
    }

    // A warp finishes each group.
    for (int g = 0; g < kGroups; ++g) by_thread[turn][g][threadIdx.x] = sums[g];
    __syncthreads();
    if (warp >= kGroups) continue;
    float4 all = {};
#pragma unroll
    for (int other = 0; other < kMatvecThreads; other += kWarpSize) {
      const float4 part = by_thread[turn][warp][other + lane];
      all.x += part.x, all.y += part.y, all.z += part.z, all.w += part.w;
    }
    const int row = 8 * warp + lane % 4 * 2;
    WriteOutputs<T>(p, row, tile, all.x * scale.x + bias.x, all.z * scale.y + bias.y);
    WriteOutputs<T>(p, row + 1, tile, all.y * scale.x + bias.x, all.w * scale.y + bias.y);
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

// How a block's shared memory is divided for a weight, and how many rows of x that leaves room for.
struct MatvecLayout {
  MatvecLayout(const Tensor& weight, int groups)
      : groups(groups),
        slices(CeilDiv(weight.size(1) * SizeOf(weight.dtype()), WeightStream::kSliceWidth)),
        // The surplus starts rows in different banks.
        x_stride(weight.dtype() == DType::kInt8 ? slices * WeightStream::kSliceWidth + 8
                                                : slices * WeightStream::kSliceWidth / 2 + 32) {
    const int64_t room =
        static_cast<int64_t>(PropertiesOf(weight.device()).sharedMemPerBlockOptin) - Bytes(0) - kOtherBytes;
    most_rows = std::min<int64_t>(8 * groups, room / (2 * x_stride));
  }

  int64_t Bytes(int64_t rows) const {
    return WeightStream::kBytes + 2 * groups * kMatvecThreads * 16 + 2 * rows * x_stride;
  }

  static constexpr int kOtherBytes = 1024;  // More than BlockReduce takes.
  int groups;
  int64_t slices, x_stride, most_rows;
};

template <typename T>
auto MatvecKernelFor(bool int8, int groups) {
  if (!int8) return MatvecKernel<T, false, 1>;
  return groups == 1 ? MatvecKernel<T, true, 1> : MatvecKernel<T, true, 4>;
}

void LaunchMatvec(const MatvecArgs& args, const MatvecLayout& layout) {
  const Device device = args.out.device();
  const bool int8 = args.scales.defined();
  const int64_t rows = args.x.size(0), inputs = args.x.size(1), outputs = args.out.size(1);
  WeightProduct p{.out = Operand::Output(args.out),
                  .x = Operand::Input(args.x),
                  .sum = Operand::Output(args.norm.sum),
                  .branch = Operand::Input(args.norm.branch),
                  .gain = Operand::Input(args.norm.weight),
                  .shift = Operand::Input(args.norm.bias),
                  .weight = static_cast<const std::byte*>(args.weight.data()),
                  .scales = int8 ? args.scales.data<float>() : nullptr,
                  .bias = args.bias.defined() ? args.bias.data<float>() : nullptr,
                  .inputs = static_cast<int>(inputs),
                  .outputs = static_cast<int>(outputs),
                  .row_bytes = static_cast<int>(inputs * SizeOf(args.weight.dtype())),
                  .slices = static_cast<int>(layout.slices),
                  .tiles = static_cast<int>(CeilDiv(outputs, args.epilogue == Epilogue::kSwiGlu ? 8 : 16)),
                  .x_stride = static_cast<int>(layout.x_stride),
                  .per_input = 1.0F / inputs,
                  .epsilon = static_cast<float>(args.norm.epsilon),
                  .center = args.norm.center,
                  .epilogue = args.epilogue};
  // It takes two blocks on each multiprocessor to keep the memory busy.
  const cudaDeviceProp& gpu = PropertiesOf(device);
  const int bytes = layout.Bytes(std::min(rows, layout.most_rows));
  const bool two_fit = 2 * (bytes + MatvecLayout::kOtherBytes + gpu.reservedSharedMemPerBlock) <=
                       gpu.sharedMemPerMultiprocessor;
  const Grid grid{std::min(p.tiles, gpu.multiProcessorCount * (two_fit ? 2 : 1)), kMatvecThreads, bytes};
  const auto kernel = args.dtype == DType::kBFloat16 ? MatvecKernelFor<BFloat16>(int8, layout.groups)
                                                     : MatvecKernelFor<Float16>(int8, layout.groups);
  for (int64_t row = 0; row < rows; row += layout.most_rows) {
    p.rows = std::min(layout.most_rows, rows - row);
    LaunchOverlapped(kernel, device, grid, p);
    p.x = p.x + p.rows * inputs;
    p.out = p.out + p.rows * outputs;
  }
}

void Matvec(const MatvecArgs& args) {
  const bool int8 = args.scales.defined();
  const int64_t rows = args.x.size(0);
  const MatvecLayout narrow(args.weight, 1), wide(args.weight, 4);
  const MatvecLayout& layout = int8 && rows > 8 && wide.most_rows > 8 ? wide : narrow;
  // For more rows cuBLASLt is faster, but it needs an int8 weight widened, which costs as much as several
  // passes.
  const int64_t most_rows = int8 ? std::min<int64_t>(32, 4 * layout.most_rows) : layout.most_rows;
  if (!IsHalf(args.dtype) || rows > most_rows || args.x.size(1) * SizeOf(args.weight.dtype()) % 16 != 0 ||
      !IsAligned16(args.weight) || !IsAligned16(args.x)) {
    return MatvecInSteps(args);
  }
  // A block takes the rows' norms one after another, so several are better left to a kernel of their own.
  const bool fuses_norm = rows <= std::min<int64_t>(4, layout.most_rows) && CanFuseNorm(args);
  LaunchMatvec(fuses_norm ? args : AfterNorm(args), layout);
}

}  // namespace

void RegisterMatvec() { matvec.Register(DeviceType::kCuda, Matvec); }

}  // namespace infini_train::kernels::cuda
