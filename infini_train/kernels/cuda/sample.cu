#include "infini_train/kernels/cuda/overlap.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/sample.h"

// A row's scores form at most kChunks chunks. The first kernel finds each one's peak, on the whole GPU. The
// second has a block for each row, which reads only the chunks whose peaks can matter.
namespace infini_train::kernels::cuda {
namespace {

constexpr int kChunks = kWarpSize * kWarpSize;
constexpr int kScoreWarps = 8;

struct Draw {
  int64_t* ids;
  int64_t* positions;
  DrawState* states;
  bool* seen;
  float* scores;  // (rows, vocabulary)
  float* peaks;   // (rows, kChunks); infinite where a score is not a number.
  Operand logits;
  int64_t logit_stride;
  int vocabulary, chunk_size;
  SamplingRule rule;
};

// A warp for each chunk.
template <typename T>
__global__ void ScoreKernel(const Draw p) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  const int64_t index = int64_t{blockIdx.x} * kScoreWarps + threadIdx.y, row = index / kChunks;
  const int begin = index % kChunks * p.chunk_size, end = min(begin + p.chunk_size, p.vocabulary);
  const T* logits = static_cast<const T*>(p.logits.data) + row * p.logit_stride;
  float peak = -INFINITY;
#pragma unroll 4
  for (int i = begin + threadIdx.x; i < end; i += kWarpSize) {
    auto score = static_cast<float>(logits[i]);
    if (p.seen != nullptr && p.seen[row * p.vocabulary + i]) score = p.rule.Penalized(score);
    p.scores[row * p.vocabulary + i] = score;
    peak = fmaxf(peak, isnan(score) ? INFINITY : score);
  }
  peak = WarpReduce(peak, Max());
  if (threadIdx.x == 0) p.peaks[index] = peak;
}

// By one warp: the first index of [begin, end) at which the running sum of the weights passes `target`, or if
// rounding leaves none, the last that has any weight. Takes the weights before it off the target.
template <typename Weight>
__device__ int PickByWeight(int begin, int end, const Weight& weight, float& target) {
  const int lane = threadIdx.x;
  int last = begin;
  for (int first = begin; first < end; first += kWarpSize) {
    const float own = first + lane < end ? weight(first + lane) : 0;
    const unsigned weighty = __ballot_sync(kAllLanes, own > 0);
    if (weighty == 0) continue;
    float running = own;
    for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      const float before = __shfl_up_sync(kAllLanes, running, lanes);
      if (lane >= lanes) running += before;
    }
    if (const unsigned past = __ballot_sync(kAllLanes, own > 0 && running > target); past != 0) {
      target -= __shfl_sync(kAllLanes, running - own, __ffs(past) - 1);
      return first + __ffs(past) - 1;
    }
    target -= __shfl_sync(kAllLanes, running, kWarpSize - 1);
    last = first + kWarpSize - 1 - __clz(weighty);
  }
  target = INFINITY;
  return last;
}

// A thread for each chunk. Neighbouring chunks go to different warps, because likely tokens have low ids.
__global__ void __launch_bounds__(kChunks) DrawKernel(const Draw p) {
  __shared__ float masses[kChunks];
  AwaitEarlierKernels();
  const int64_t row = blockIdx.x;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const float* scores = p.scores + row * p.vocabulary;
  const float peak = p.peaks[row * kChunks + lane * kWarpSize + warp];
  const float best = BlockReduce(peak, Max());
  const auto weight = [&](float score) { return p.rule.Weight(score, best); };
  const auto end_of = [&](int chunk) { return min((chunk + 1) * p.chunk_size, p.vocabulary); };

  // Over the scores of this thread's chunk that reach the floor. The warp reads each of its chunks together.
  const auto sum_of_chunk = [&](float floor, const auto& term) {
    float own = 0;
    for (unsigned rest = __ballot_sync(kAllLanes, peak >= floor); rest != 0; rest &= rest - 1) {
      const int owner = __ffs(rest) - 1, chunk = owner * kWarpSize + warp;
      float sum = 0;
#pragma unroll 4
      for (int i = chunk * p.chunk_size + lane; i < end_of(chunk); i += kWarpSize) {
        const float score = scores[i];
        sum += score >= floor ? term(score) : 0;
      }
      sum = WarpReduce(sum, Plus());
      if (lane == owner) own = sum;
    }
    return own;
  };

  int token = -1;
  if (isfinite(best)) {
    const float floor = p.rule.Floor(
        best, [&](float at) { return BlockReduce(sum_of_chunk(at, [](float) { return 1.0F; }), Plus()); },
        [&](float at) { return BlockReduce(sum_of_chunk(at, weight), Plus()); });
    const float mass = masses[lane * kWarpSize + warp] = sum_of_chunk(floor, weight);
    const float total = BlockReduce(mass, Plus());
    if (warp > 0) return;
    float target = p.rule.temperature == 0 ? 0 : total * p.states[row].Uniform();
    const int chunk = PickByWeight(0, kChunks, [&](int i) { return masses[i]; }, target);
    token = PickByWeight(
        chunk * p.chunk_size, end_of(chunk),
        [&](int i) { return scores[i] >= floor ? weight(scores[i]) : 0; }, target);
  }
  if (threadIdx.x > 0) return;
  p.states[row].Add(token);
  p.ids[row] = max(token, 0);
  ++p.positions[row];
  if (p.seen != nullptr) p.seen[row * p.vocabulary + max(token, 0)] = true;
}

void Sample(const SampleArgs& args) {
  const Device device = args.logits.device();
  const int64_t rows = args.logits.size(0), vocabulary = args.logits.size(1);
  const Tensor scores = Tensor::Empty({rows, vocabulary}, DType::kFloat32, device);
  const Tensor peaks = scores.NewEmpty({rows, kChunks});
  const Draw p{.ids = args.ids.mutable_data<int64_t>(),
               .positions = args.positions.mutable_data<int64_t>(),
               .states = static_cast<DrawState*>(args.states.mutable_data()),
               .seen = static_cast<bool*>(Operand::Output(args.seen).data),
               .scores = scores.mutable_data<float>(),
               .peaks = peaks.mutable_data<float>(),
               .logits = Operand::Input(args.logits),
               .logit_stride = args.logits.stride(0),
               .vocabulary = static_cast<int>(vocabulary),
               .chunk_size = static_cast<int>(RoundUp(CeilDiv(vocabulary, kChunks), kWarpSize)),
               .rule = args.rule};
  const Grid by_chunk{rows * kChunks / kScoreWarps, {kWarpSize, kScoreWarps}};
  DispatchDType(TypeList<float, BFloat16, Float16>(), p.logits.dtype, "sample",
                [&]<typename T>() { LaunchOverlapped(ScoreKernel<T>, device, by_chunk, p); });
  LaunchOverlapped(DrawKernel, device, {rows, kChunks}, p);
}

}  // namespace

void RegisterSample() { sample.Register(DeviceType::kCuda, Sample); }

}  // namespace infini_train::kernels::cuda
