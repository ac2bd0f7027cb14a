#include <vector>

#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/softmax.h"
#include "infini_train/kernels/decode.h"

namespace infini_train::kernels::cpu {
namespace {

// All the new tokens' heads, with the queries and keys turned.
template <typename T>
std::vector<T> TurnedHeads(const CachedAttentionArgs& args) {
  std::vector<T> qkv(args.qkv.data<T>(), args.qkv.data<T>() + args.qkv.numel());
  if (!args.cos.defined()) return qkv;
  const int64_t packed = args.qkv.size(1), half = args.qkv.size(2) / 2;
  for (int64_t row = 0; row < args.qkv.size(0); ++row) {
    const float *cos = args.cos.data<float>() + row * half, *sin = args.sin.data<float>() + row * half;
    for (int64_t head = 0; head < packed - args.cache.size(1) / 2; ++head) {
      T* x = &qkv[(row * packed + head) * 2 * half];
      for (int64_t i = 0; i < half; ++i) {
        const auto turned = Rotate()(Convert<float>(x[i]), Convert<float>(x[half + i]), cos[i], sin[i]);
        x[i] = Convert<T>(turned[0]), x[half + i] = Convert<T>(turned[1]);
      }
    }
  }
  return qkv;
}

template <typename T>
void CachedAttentionAs(const CachedAttentionArgs& args) {
  const int64_t rows = args.out.size(0), heads = args.out.size(1), size = args.out.size(2);
  const int64_t kv_heads = args.cache.size(1) / 2, capacity = args.cache.size(2),
                padded_size = args.cache.size(3);
  const auto* positions = args.positions.data<int64_t>();
  const auto* owners = static_cast<const int32_t*>(Operand::Input(args.owners).data);
  T *cache = args.cache.mutable_data<T>(), *out = args.out.mutable_data<T>();
  const std::vector<T> qkv = TurnedHeads<T>(args);
  const auto fresh = [&](int64_t row, int64_t head) {
    return &qkv[(row * (heads + 2 * kv_heads) + head) * size];
  };
  const auto cached = [&](int64_t row, int64_t head, int64_t token) {
    const int64_t owner = owners != nullptr && token < positions[row] ? owners[row * capacity + token] : row;
    return cache + ((owner * 2 * kv_heads + head) * capacity + token) * padded_size;
  };

  for (int64_t row = 0; row < rows; ++row) {
    INFINI_CHECK(positions[row] >= 0 && positions[row] < capacity,
                 "[cached_attention] position {} is outside a cache of {} tokens", positions[row], capacity);
    for (int64_t head = 0; head < 2 * kv_heads; ++head)
      std::copy_n(fresh(row, heads + head), size, cached(row, head, positions[row]));
  }
  ParallelFor(rows * heads, 1, [&](int64_t index, int64_t /*end*/) {
    const int64_t row = index / heads, kv_head = index % heads / (heads / kv_heads),
                  length = positions[row] + 1;
    std::vector<float> buffer(2 * size + length);
    float *query = buffer.data(), *mixed = query + size, *scores = mixed + size;
    std::transform(fresh(row, index % heads), fresh(row, index % heads) + size, query,
                   [](T value) { return Convert<float>(value); });
    for (int64_t token = 0; token < length; ++token) {
      const T* key = cached(row, kv_head, token);
      scores[token] = SumOf<float>(size, [=](int64_t i) { return query[i] * Convert<float>(key[i]); });
    }
    SoftmaxInPlace<float>(scores, length, args.scale, 1);
    for (int64_t token = 0; token < length; ++token) {
      const T* value = cached(row, kv_heads + kv_head, token);
      const float weight = scores[token];
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) mixed[i] += weight * Convert<float>(value[i]);
    }
    for (int64_t i = 0; i < size; ++i) out[index * size + i] = Convert<T>(mixed[i]);
  });
}

void CachedAttention(const CachedAttentionArgs& args) {
  DispatchDType(TypeList<float, BFloat16, Float16, double>(), args.out.dtype(), "cached_attention",
                [&]<typename T>() { CachedAttentionAs<T>(args); });
}

}  // namespace

void RegisterCachedAttention() { cached_attention.Register(DeviceType::kCpu, CachedAttention); }

}  // namespace infini_train::kernels::cpu
