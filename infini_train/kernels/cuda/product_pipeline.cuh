#pragma once

#include "infini_train/core/view.h"
#include "infini_train/kernels/cuda/eight.cuh"
#include "infini_train/kernels/cuda/hopper.cuh"
#include "infini_train/kernels/cuda/panel_map.h"

// The frame of our own products for Hopper.
//
// Blocks stay on their multiprocessors and take tiles of 128 x 256 in turn. One thread copies operands into
// a ring of stages, and two groups of warps multiply 64 rows each. They hand a finished tile over to three
// more warps, which do the elementwise work while the next one is multiplied. Two blocks with the same
// columns form a cluster, and each fetches half of the right operand for both.
namespace infini_train::kernels::cuda {

// The result's tiles, in pairs: one above the other, for the two blocks of a cluster.
struct Tiling {
  static constexpr int kRows = 2 * kTile;

  explicit Tiling(const Shape& result, int tile_columns = 4 * kTile)
      : rows(result[0]),
        columns(result[1]),
        width(tile_columns),
        down(CeilDiv(rows, 2 * kRows)),
        across(CeilDiv(columns, width)) {}

  INFINI_HOST_DEVICE int pairs() const { return down * across; }

  // Clusters go down bands of rows before they move right, so those that run at once share operands in L2.
  __device__ Corner CornerOf(int pair) const {
    constexpr int kBand = 8;
    const int top = pair / (kBand * across) * kBand;
    const int height = min(kBand, down - top);
    const int within = pair - top * across;
    return {(2 * (top + within % height) + static_cast<int>(blockIdx.x % 2)) * kRows,
            within / height * width};
  }

  int rows, columns, width, down, across;
};

// A cluster's tasks are the first, and each TaskStep-th after it.
__device__ inline int FirstTask() { return blockIdx.x / 2; }
__device__ inline int TaskStep() { return gridDim.x / 2; }

// Shared memory holds this many panels, and then the barriers.
inline constexpr int kSharedPanels = 26;

__device__ inline Panel SharedPanel(unsigned index) {
  return {static_cast<uint32_t>(__cvta_generic_to_shared(SharedMemory())) + index * Panel::kBytes};
}
__device__ inline Barrier SharedBarrier(unsigned index) {
  return {SharedPanel(kSharedPanels).address + 8 * index};
}

// One thread's place in the ring of stages.
template <int kStages>
class Ring {
 public:
  static constexpr int kPanelsPerStage = 6;  // Two of the left operand, then four of the right.

  // Of four warps: 0 and 1 multiply.
  __device__ int group() const { return group_; }
  __device__ Panel InStage(int slot) const { return SharedPanel(turn_ % kStages * kPanelsPerStage + slot); }

  __device__ static void InitBarriers() {
    for (int stage = 0; stage < kStages; ++stage) {
      Filled(stage).Init(1);
      Drained(stage).Init(4);  // Both groups of both blocks.
    }
  }

  // Waits until both blocks are done with the next stage, and starts filling it. `left_at` and `right_at`
  // give the corner of each of the operand's panels.
  __device__ void Fill(const CUtensorMap& left, const auto& left_at, const CUtensorMap& right,
                       const auto& right_at) {
    Drained(turn_).Wait(turn_ / kStages - 1);
    Filled(turn_).ArriveExpecting(kPanelsPerStage * Panel::kBytes);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      StartPanelCopy<false>(InStage(i), left, left_at(i), Filled(turn_));
      const int panel = blockIdx.x % 2 * 2 + i;
      StartPanelCopy<true>(InStage(2 + panel), right, right_at(panel), Filled(turn_));
    }
    ++turn_;
  }

  __device__ void Await() const { Filled(turn_).Wait(turn_ / kStages); }
  // Call once the whole group is done with the stage.
  __device__ void Release() {
    if (threadIdx.x % kTileThreads < 2) Drained(turn_).ArriveIn(threadIdx.x % 2);
    ++turn_;
  }

 private:
  __device__ static Barrier Filled(unsigned turn) { return SharedBarrier(2 + turn % kStages * 2); }
  __device__ static Barrier Drained(unsigned turn) { return SharedBarrier(3 + turn % kStages * 2); }

  const int group_ = __shfl_sync(kAllLanes, threadIdx.x / kTileThreads, 0);
  unsigned turn_ = 0;  // Stages that this thread has been through.
};

// A tile in 16 bits, on its way to the warps that finish it. It leaves room for a ring of three stages.
class Handover {
 public:
  using Stages = Ring<3>;
  static constexpr int kFinishers = 3;

  __device__ static void InitBarriers() {
    Filled().Init(2 * kTileThreads / kWarpSize);
    Drained().Init(kFinishers);
  }

  template <typename T>
  __device__ void Put(const WideAccumulator& sums) {
    Drained().Wait(tiles_++ - 1);
#pragma unroll
    for (int panel = 0; panel < 4; ++panel)
      StoreFragments(PanelAt(threadIdx.x / kTileThreads, panel), Round<T>(sums[panel]));
    Filled().ArriveAsWarp();
  }

  // A warp finishes four rows at a time, with eight lanes to a row. A lane has the same eight columns of each
  // panel, and so one address in each matrix: beside running products, arithmetic on addresses is very slow.
  struct Share {
    int first, step, end;  // A lane's rows.
  };
  __device__ static int FirstColumn() { return Lane() % 8 * 8; }
  __device__ static int Finisher() { return threadIdx.x % kTileThreads / kWarpSize - 1; }
  // Where three warps would fall behind, the others help: each with a quarter of the rows that it has put.
  __device__ static Share FinishersShare(bool is_helped) {
    return {4 * Finisher() + Lane() / 8, is_helped ? 16 : 4 * kFinishers, Tiling::kRows};
  }
  __device__ static Share HelpersShare() {
    const int first = threadIdx.x / kWarpSize * 16 + 4 * kFinishers + Lane() / 8;
    return {first, Tiling::kRows, first + 1};
  }

  __device__ void Await() { Filled().Wait(tiles_++); }
  __device__ static void Release() { Drained().ArriveAsWarp(); }
  template <typename T>
  __device__ static std::array<Eight<T>, 4> Row(unsigned row) {
    const void* first = __cvta_shared_to_generic(PanelAt(row / kTile, 0).Chunk(row % kTile, Lane() % 8));
    constexpr int kPanel = kTile * kTile;
    return {Eight<T>::At(first, 0), Eight<T>::At(first, kPanel), Eight<T>::At(first, 2 * kPanel),
            Eight<T>::At(first, 3 * kPanel)};
  }

 private:
  __device__ static Panel PanelAt(int down, int across) {
    return SharedPanel(kSharedPanels - 8 + 4 * down + across);
  }
  __device__ static Barrier Filled() { return SharedBarrier(0); }
  __device__ static Barrier Drained() { return SharedBarrier(1); }

  int tiles_ = 0;
};

// Two matrices to multiply. The left one, of type Left, lies along the depth, and with `kAlongDepth` so does
// the right one. In float8 it must, and is E4M3.
template <typename Left, bool kAlongDepth>
struct ProductOperands {
  static constexpr int kStageDepth = 128 / sizeof(Left);

  ProductOperands() = default;
  ProductOperands(const Tensor& a, const Tensor& b)
      : left(InputPanels(a)), right(InputPanels(Stored(b))), depth(a.size(1)) {}

  static Tensor Stored(const Tensor& b) { return kAlongDepth ? raw::Transpose(b) : b; }
  static bool Suit(const Tensor& a, const Tensor& b) {
    return HasAlignedRows(a, DTypeOf<Left>()) &&
           HasAlignedRows(Stored(b), sizeof(Left) == 1 ? DType::kFloat8E4M3 : DTypeOf<Left>());
  }

  // `column_of` gives the first column of each of the right operand's panels.
  __device__ void Fetch(Handover::Stages& ring, int row, const auto& column_of) const {
    for (int k = 0; k < depth; k += kStageDepth) {
      ring.Fill(
          left, [&](int i) { return Corner{row + i * kTile, k}; }, right,
          [&](int panel) { return kAlongDepth ? Corner{column_of(panel), k} : Corner{k, column_of(panel)}; });
    }
  }

  __device__ void Multiply(Handover::Stages& ring, WideAccumulator& sums) const {
    __builtin_assume(depth > 0);  // Or ptxas sees a path on which `sums` come from elsewhere, and serialises.
    for (int k = 0; k < depth; k += kStageDepth) {
      ring.Await();
      BeginProducts();
#pragma unroll
      for (int step = 0; step < 4; ++step) StartStep(ring, sums, step, k > 0 || step > 0);
      CommitProducts();
      AwaitProducts<0>();
      ring.Release();
    }
    Finish(sums);
  }

  // Adds to the sums, a step at a time, for a depth that may be far short of a stage.
  __device__ void AddShallow(Handover::Stages& ring, WideAccumulator& sums) const {
    for (int k = 0; k < depth; k += kStageDepth / 4) {
      const int step = k / (kStageDepth / 4) % 4;
      if (step == 0) ring.Await();
      BeginProducts();
      StartStep(ring, sums, step, true);
      CommitProducts();
      Finish(sums);
      if (step == 3 || k + kStageDepth / 4 >= depth) ring.Release();
    }
  }

  __device__ static void StartStep(const Handover::Stages& ring, WideAccumulator& sums, int step,
                                   bool accumulate) {
    StartWideProduct<Left, kAlongDepth>(sums, ring.InStage(ring.group()), ring.InStage(2), step, accumulate);
  }

  CUtensorMap left, right;
  int depth = 0;
};

inline constexpr int kPipelinedThreads = 3 * kTileThreads;

// Work has a type Stages, and functions for each kind of warp, which go through their cluster's tasks in
// step. One with a longer ring has no finishers, and their registers go to the warps that multiply.
template <typename Work>
__global__ void __launch_bounds__(kPipelinedThreads, 1)
    PipelinedKernel([[maybe_unused]] const __grid_constant__ Work work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  typename Work::Stages ring;
  if (threadIdx.x == 0) {
    ring.InitBarriers();
    Handover::InitBarriers();
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  SynchronizeCluster();
  constexpr bool kHandsOver = std::is_same_v<typename Work::Stages, Handover::Stages>;
  if (ring.group() < 2) {
    if (!kHandsOver) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    work.Multiply(ring);
  } else {
    if (!kHandsOver) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % kTileThreads == 0) work.Fetch(ring);
    if constexpr (kHandsOver) {
      if (Handover::Finisher() >= 0) work.FinishTiles();
    }
  }
  SynchronizeCluster();  // The other block may yet arrive at this one's barriers.
#elif __CUDA_ARCH__ == 900
#error "Build for Hopper as sm_90a"
#endif
}

// Whether the card is a Hopper, and this build has code for it.
template <typename Work>
bool CanRunPipelined(Device device) {
  cudaFuncAttributes attributes;
  INFINI_CUDA_CHECK(cudaSetDevice(device.index));
  INFINI_CUDA_CHECK(cudaFuncGetAttributes(&attributes, PipelinedKernel<Work>));
  return attributes.ptxVersion == 90;
}

// With fewer tiles than in a result of this many values, cuBLASLt's smaller ones fill the card better.
inline constexpr int64_t kLeastPipelinedValues = 2 << 20;

inline int64_t ClustersOf(Device device) { return PropertiesOf(device).multiProcessorCount / 2; }

template <typename Work>
void LaunchPipelined(Device device, int64_t tasks, const Work& work) {
  Launch(PipelinedKernel<Work>, device,
         {2 * std::min(tasks, ClustersOf(device)), kPipelinedThreads, kSharedPanels * Panel::kBytes + 128, 2},
         work);
}

}  // namespace infini_train::kernels::cuda
