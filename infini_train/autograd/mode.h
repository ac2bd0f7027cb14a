#pragma once

#include <optional>
#include <utility>

#include "infini_train/core/dtype.h"

namespace infini_train {

class Float8Scaling;

namespace autograd {

// Per-thread settings that ops consult. Change them through the guards below.
struct Mode {
  bool record = true;
  std::optional<DType> autocast;
  Float8Scaling* float8 = nullptr;

  Mode WithoutRecording() const { return {false, autocast, float8}; }
};

inline thread_local Mode current_mode;

// Runs a scope under another mode.
class ModeGuard {
 public:
  explicit ModeGuard(Mode mode) : previous_(std::exchange(current_mode, mode)) {}
  ~ModeGuard() { current_mode = previous_; }
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

 private:
  Mode previous_;
};

// The dtype in which a product or norm of `dtype` values runs. Autocast leaves float64 alone.
inline DType ComputeDType(DType dtype) {
  return current_mode.autocast && Widen(dtype) == DType::kFloat32 ? *current_mode.autocast : dtype;
}

}  // namespace autograd

// Within its scope, ops record nothing.
class NoGrad : autograd::ModeGuard {
 public:
  NoGrad() : ModeGuard(autograd::current_mode.WithoutRecording()) {}
};

// Within its scope, products, attention and the outputs of norms use `dtype`: bfloat16, float16 or
// float32. Losses, statistics and the parameters' gradients stay in float32. With `float8`, which must
// outlive the backward pass, the linear layers that it knows multiply in 8 bits.
class Autocast : autograd::ModeGuard {
 public:
  explicit Autocast(DType dtype, Float8Scaling* float8 = nullptr)
      : ModeGuard({autograd::current_mode.record, dtype, float8}) {
    INFINI_CHECK(float8 == nullptr || dtype == DType::kBFloat16,
                 "[autocast] float8 goes with bfloat16, not {}", dtype);
    INFINI_CHECK(Widen(dtype) == DType::kFloat32, "[autocast] takes bfloat16, float16 or float32, not {}",
                 dtype);
  }
};

}  // namespace infini_train
