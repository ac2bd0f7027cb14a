#include <algorithm>
#include <bit>

#include "infini_train/kernels/cuda/overlap.cuh"
#include "infini_train/kernels/cuda/pack.cuh"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/decode.h"

// A block serves kHeads queries that share their keys, over one span of the row's tokens. A team of lanes
// takes a token at a time, eight values to a lane, and keeps a running softmax. The teams' results are merged
// in each warp, then in the block, and then by whichever of the spans' blocks ends last.
namespace infini_train::kernels::cuda {
namespace {

constexpr int kAttendThreads = 256;
constexpr int kAttendWarps = kAttendThreads / kWarpSize;
constexpr int kPiece = CachedAttentionArgs::kHeadMultiple;

template <typename T>
struct Attend {
  T* out;
  T* cache;
  unsigned* counters;
  float* by_span;
  const T* qkv;
  const int64_t* positions;
  const int32_t* owners;
  const float *cos, *sin;
  int heads, kv_heads, size, padded_size, capacity;
  int team;  // Lanes for each token.
  int spans, shortest_span;
  float scale;  // For powers of 2.
};

// A lane's values of a key or a value.
template <typename T>
struct alignas(16) Piece {
  __device__ Pack<kPiece> Widened() const {
    Pack<kPiece> values;
#pragma unroll
    for (int i = 0; i < kPiece; i += 2) {
      float2 pair;
      if constexpr (sizeof(T) == 4) {
        pair = make_float2(__uint_as_float(words[i]), __uint_as_float(words[i + 1]));
      } else {
        pair = Separate<T>(words[i / 2]);
      }
      values[i] = pair.x, values[i + 1] = pair.y;
    }
    return values;
  }

  uint32_t words[kPiece * sizeof(T) / 4];
};

// A softmax over some of the tokens, for one value of one head. In memory, a head's record is its peak, its
// total, and then all its values.
struct PartialSoftmax {
  static constexpr int kHeader = 2;
  static constexpr float kNoPeak = -1e30F;  // Unlike infinity, it can be subtracted from itself.

  __device__ static PartialSoftmax Merge(const float* records, int count, int stride, int index) {
    PartialSoftmax all;
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      const float* record = records + i * stride;
      const float peak = fmaxf(all.peak, record[0]);
      const float kept = math::Exp2(all.peak - peak), added = math::Exp2(record[0] - peak);
      all.peak = peak;
      all.total = all.total * kept + record[1] * added;
      all.value = all.value * kept + record[kHeader + index] * added;
    }
    return all;
  }

  float peak = kNoPeak, total = 0, value = 0;
};

// A lane's share of the running softmaxes of kHeads queries.
template <typename T, int kHeads>
struct Attender {
  __device__ Attender(const T* queries, int stride, bool has_values, float scale) {
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      query[h] =
          (has_values ? *reinterpret_cast<const Piece<T>*>(queries + h * stride) : Piece<T>()).Widened();
      for (int i = 0; i < kPiece; ++i) query[h][i] *= scale, mixed[h][i] = 0;
      peak[h] = PartialSoftmax::kNoPeak, total[h] = 0;
    }
  }

  // Only the first `count` tokens are real; the others' values must be zeros.
  template <int kTokens>
  __device__ void Add(const Piece<T> (&keys)[kTokens], const Piece<T> (&values)[kTokens], int count,
                      int team) {
    float scores[kHeads][kTokens] = {};
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const Pack<kPiece> key = keys[t].Widened();
      for (int h = 0; h < kHeads; ++h) {
        for (int i = 0; i < kPiece; ++i) scores[h][t] += query[h][i] * key[i];
      }
    }
    for (int lanes = team / 2; lanes > 0; lanes /= 2) {
#pragma unroll
      for (auto& of_head : scores) {
        for (float& score : of_head) score += Exchange(score, lanes);
      }
    }
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      float highest = peak[h];
      for (int t = 0; t < kTokens; ++t)
        highest = fmaxf(highest, scores[h][t] = t < count ? scores[h][t] : -INFINITY);
      RaisePeak(h, highest);
      for (float& score : scores[h]) total[h] += score = math::Exp2(score - highest);
    }
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const Pack<kPiece> value = values[t].Widened();
      for (int h = 0; h < kHeads; ++h) {
        for (int i = 0; i < kPiece; ++i) mixed[h][i] += scores[h][t] * value[i];
      }
    }
  }

  __device__ void MergeTeamsOfWarp(int team) {
    for (int lanes = team; lanes < kWarpSize; lanes *= 2) {
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
        RaisePeak(h, fmaxf(peak[h], Exchange(peak[h], lanes)));
        total[h] += Exchange(total[h], lanes);
        for (int i = 0; i < kPiece; ++i) mixed[h][i] += Exchange(mixed[h][i], lanes);
      }
    }
  }

  __device__ void RaisePeak(int h, float to) {
    const float kept = math::Exp2(peak[h] - to);
    peak[h] = to, total[h] *= kept;
    for (int i = 0; i < kPiece; ++i) mixed[h][i] *= kept;
  }

  Pack<kPiece> query[kHeads], mixed[kHeads];
  float peak[kHeads], total[kHeads];
};

// Value i of one of the new token's heads.
template <typename T>
__device__ T TurnedValue(const Attend<T>& p, int row, int head, int i) {
  const T* values = p.qkv + (int64_t{row} * (p.heads + 2 * p.kv_heads) + head) * p.size;
  if (p.cos == nullptr || head >= p.heads + p.kv_heads) return values[i];
  const int half = p.size / 2, pair = i < half ? i : i - half;
  const auto turned = Rotate()(static_cast<float>(values[pair]), static_cast<float>(values[pair + half]),
                               p.cos[row * half + pair], p.sin[row * half + pair]);
  return T(i < half ? turned[0] : turned[1]);
}

template <typename T, int kHeads>
__global__ void __launch_bounds__(kAttendThreads, 2) CachedAttentionKernel(const Attend<T> p) {
  constexpr int kTokens = (kHeads == 1 ? 16 : 4) / sizeof(T);  // That a team has in flight.
  extern __shared__ uint4 attend_memory[];
  const int record = PartialSoftmax::kHeader + p.padded_size;
  T* fresh = reinterpret_cast<T*>(attend_memory);  // The new token's queries, key and value.
  auto* by_warp = reinterpret_cast<float*>(fresh + (kHeads + 2) * p.padded_size);

  const int group = p.heads / p.kv_heads, parts = CeilDiv(group, kHeads);
  const int span = blockIdx.x % p.spans, part = blockIdx.x / p.spans % parts;
  const int kv_head = blockIdx.x / p.spans / parts % p.kv_heads,
            row = blockIdx.x / p.spans / parts / p.kv_heads;
  const int first_head = kv_head * group + part * kHeads, heads = min(kHeads, group - part * kHeads);
  const auto cached = [&](int owner, int is_value, int token) {
    return p.cache +
           ((int64_t{owner * 2 + is_value} * p.kv_heads + kv_head) * p.capacity + token) * p.padded_size;
  };

  // Positions and earlier tokens date from before this step.
  LetNextKernelStart();
  const int position = p.positions[row];
  const int span_length = max(p.shortest_span, (position + p.spans - 1) / p.spans);
  const int spans = max(1, (position + span_length - 1) / span_length);
  if (span >= spans) return;
  const int end = min(position, (span + 1) * span_length);
  const int teams = kAttendThreads / p.team, own_team = threadIdx.x / p.team,
            column = threadIdx.x % p.team * kPiece;
  const bool has_values = column < p.padded_size;
  Piece<T> keys[kTokens], values[kTokens];
  const auto fetch = [&](int start) {
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const int token = start + own_team * kTokens + t;
      keys[t] = values[t] = Piece<T>();
      if (token >= end || !has_values) continue;
      const int owner = p.owners != nullptr ? p.owners[int64_t{row} * p.capacity + token] : row;
      keys[t] = *reinterpret_cast<const Piece<T>*>(cached(owner, 0, token) + column);
      values[t] = *reinterpret_cast<const Piece<T>*>(cached(owner, 1, token) + column);
    }
  };
  int start = span * span_length;
  fetch(start);
  AwaitEarlierKernels();

  for (int index = threadIdx.x; index < (kHeads + 2) * p.padded_size; index += kAttendThreads) {
    const int slot = index / p.padded_size, i = index % p.padded_size;
    const int head =
        slot < kHeads ? first_head + min(slot, heads - 1) : p.heads + (slot - kHeads) * p.kv_heads + kv_head;
    fresh[index] = i < p.size ? TurnedValue(p, row, head, i) : T(0.0F);
    if (slot >= kHeads && span == 0 && part == 0) cached(row, slot - kHeads, position)[i] = fresh[index];
  }
  __syncthreads();

  Attender<T, kHeads> attender(fresh + column, p.padded_size, has_values, p.scale);
  while (start < end) {
    attender.Add(keys, values, end - start - own_team * kTokens, p.team);
    start += teams * kTokens;
    if (start < end) fetch(start);
  }
  if (span == 0 && threadIdx.x < kWarpSize) {
    Piece<T> key[1] = {}, value[1] = {};
    if (has_values) {
      key[0] = *reinterpret_cast<const Piece<T>*>(fresh + kHeads * p.padded_size + column);
      value[0] = *reinterpret_cast<const Piece<T>*>(fresh + (kHeads + 1) * p.padded_size + column);
    }
    attender.Add(key, value, own_team == 0 ? 1 : 0, p.team);
  }

  attender.MergeTeamsOfWarp(p.team);
  if (threadIdx.x % kWarpSize < p.team && has_values) {
#pragma unroll
    for (int h = 0; h < kHeads; ++h) {
      float* to = by_warp + (h * kAttendWarps + threadIdx.x / kWarpSize) * record;
      if (column == 0) to[0] = attender.peak[h], to[1] = attender.total[h];
      for (int i = 0; i < kPiece; ++i) to[PartialSoftmax::kHeader + column + i] = attender.mixed[h][i];
    }
  }
  __syncthreads();

  const int64_t first = int64_t{row} * p.heads + first_head;
  for (int index = threadIdx.x; index < heads * p.size; index += kAttendThreads) {
    const int h = index / p.size, i = index % p.size;
    const auto merged = PartialSoftmax::Merge(by_warp + h * kAttendWarps * record, kAttendWarps, record, i);
    if (spans == 1) {
      p.out[first * p.size + index] = T(merged.value / merged.total);
    } else {
      float* to = p.by_span + ((first + h) * p.spans + span) * record;
      if (i == 0) to[0] = merged.peak, to[1] = merged.total;
      to[PartialSoftmax::kHeader + i] = merged.value;
    }
  }
  if (spans == 1) return;

  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(p.counters + first, spans - 1) == spans - 1)) return;
  __threadfence();
  for (int index = threadIdx.x; index < heads * p.size; index += kAttendThreads) {
    const auto merged = PartialSoftmax::Merge(p.by_span + (first + index / p.size) * p.spans * record, spans,
                                              record, index % p.size);
    p.out[first * p.size + index] = T(merged.value / merged.total);
  }
}

void CachedAttention(const CachedAttentionArgs& args) {
  const Device device = args.out.device();
  const int rows = args.out.size(0), heads = args.out.size(1), size = args.out.size(2);
  const int kv_heads = args.cache.size(1) / 2, capacity = args.cache.size(2),
            padded_size = args.cache.size(3);
  INFINI_CHECK(size <= kWarpSize * kPiece, "[cached_attention] a GPU takes heads of up to {} values, not {}",
               kWarpSize * kPiece, size);
  // With little to read, a block for each head ends soonest. With much, heads should share their reads.
  const bool shares = heads > kv_heads && int64_t{rows} * heads * capacity > (1 << 16);
  const int heads_at_once = shares ? 4 : 1, shortest_span = shares ? 128 : 512;
  const int64_t blocks = int64_t{rows} * kv_heads * CeilDiv(heads / kv_heads, heads_at_once);
  const int spans = std::clamp<int64_t>(PropertiesOf(device).multiProcessorCount / blocks, 1,
                                        CeilDiv(capacity, shortest_span));
  const int record = PartialSoftmax::kHeader + padded_size;
  const Tensor by_span = Tensor::Empty({rows, heads, spans, record}, DType::kFloat32, device);

  DispatchDType(
      TypeList<float, BFloat16, Float16>(), args.out.dtype(), "cached_attention", [&]<typename T>() {
        Attend<T> p;
        p.out = args.out.mutable_data<T>();
        p.cache = args.cache.mutable_data<T>();
        p.counters = static_cast<unsigned*>(args.counters.mutable_data());
        p.by_span = by_span.mutable_data<float>();
        p.qkv = args.qkv.data<T>();
        p.positions = args.positions.data<int64_t>();
        p.owners = static_cast<const int32_t*>(Operand::Input(args.owners).data);
        p.cos = static_cast<const float*>(Operand::Input(args.cos).data);
        p.sin = static_cast<const float*>(Operand::Input(args.sin).data);
        p.heads = heads, p.kv_heads = kv_heads, p.size = size, p.padded_size = padded_size,
        p.capacity = capacity;
        p.team = std::bit_ceil<unsigned>(padded_size / kPiece);
        p.spans = spans, p.shortest_span = shortest_span;
        p.scale = args.scale * math::kLog2E;
        Grid grid;
        grid.blocks = blocks * spans;
        grid.threads = kAttendThreads;
        grid.shared_bytes = (heads_at_once + 2) * padded_size * sizeof(T) +
                            heads_at_once * kAttendWarps * record * sizeof(float);
        LaunchOverlapped(shares ? CachedAttentionKernel<T, 4> : CachedAttentionKernel<T, 1>, device, grid, p);
      });
}

}  // namespace

void RegisterCachedAttention() { cached_attention.Register(DeviceType::kCuda, CachedAttention); }

}  // namespace infini_train::kernels::cuda
