#pragma once

#include <cstdint>
#include <vector>

#include "infini_train/core/tensor.h"

// The seeds of random ops such as Dropout. Each thread has a counter on each device, which a kernel advances,
// so a replayed CUDA graph draws afresh each time, and draws what plain calls would have.
namespace infini_train {

// Restarts this thread's draws, which begin as if with a seed of 0. Every device gives the same ones.
void ManualSeed(uint64_t seed);

namespace autograd {

// The next seed: one int64 on the device.
Tensor DrawSeed(Device device);

// Makes a function that runs twice draw the same seeds twice.
class DrawScope {
 public:
  // Seeds that are drawn within the scope are added to `seeds`.
  static DrawScope Record(std::vector<Tensor>& seeds) { return {&seeds, nullptr}; }
  // Draws within the scope return `seeds` in turn.
  static DrawScope Replay(const std::vector<Tensor>& seeds) { return {nullptr, &seeds}; }

  ~DrawScope();
  DrawScope(const DrawScope&) = delete;
  DrawScope& operator=(const DrawScope&) = delete;

 private:
  friend Tensor DrawSeed(Device device);

  DrawScope(std::vector<Tensor>* recorded, const std::vector<Tensor>* replayed);
  static Tensor Draw(DrawScope* scope, Device device);

  std::vector<Tensor>* const recorded_;
  const std::vector<Tensor>* const replayed_;
  DrawScope* const outer_;
  size_t next_ = 0;
};

}  // namespace autograd
}  // namespace infini_train
