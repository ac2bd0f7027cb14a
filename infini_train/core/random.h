#pragma once

#include <cstdint>
#include <string_view>

namespace infini_train {

// Counter-based random numbers: a value is a pure function of a key and an index, so every device,
// thread count and shard of a tensor sees the same stream, and there is no state to save.
class RandomKey {
 public:
  constexpr explicit RandomKey(uint64_t seed) : key_(Mix(seed + kGolden)) {}

  // An independent stream for a step, a pass or a parameter's name.
  constexpr RandomKey Fold(uint64_t value) const { return RandomKey(Bits(value)); }
  constexpr RandomKey Fold(std::string_view name) const {
    RandomKey key = *this;
    for (char c : name) key = key.Fold(static_cast<uint8_t>(c));
    return key;
  }

  // The same stream from position `count` on.
  constexpr RandomKey Skip(uint64_t count) const {
    RandomKey key = *this;
    key.key_ += count * kGolden;
    return key;
  }

  // SplitMix64's output at position `index`.
  constexpr uint64_t Bits(uint64_t index) const { return Mix(key_ + (index + 1) * kGolden); }
  // Uniform in [0, 1).
  constexpr double Uniform(uint64_t index) const { return static_cast<double>(Bits(index) >> 11) * 0x1p-53; }

 private:
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

  static constexpr uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace infini_train
