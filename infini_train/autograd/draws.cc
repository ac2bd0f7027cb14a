#include "infini_train/autograd/draws.h"

#include <map>
#include <utility>

#include "infini_train/core/random.h"
#include "infini_train/kernels/raw.h"

namespace infini_train {
namespace {

struct DrawCounters {
  // The next seed, and the 1 that is added to it.
  Tensor& On(Device device) {
    Tensor& counter = by_device[device];
    if (counter.defined()) return counter;
    counter = Tensor::Empty({2}, DType::kInt64, device);
    raw::Fill(counter, 1);
    Restart(counter);
    return counter;
  }
  // Far from any other seed's draws, and from overflow.
  void Restart(const Tensor& counter) const {
    raw::Fill(raw::Select(counter, 0, 0), RandomKey(seed).Bits(0) / 4);
  }

  uint64_t seed = 0;
  std::map<Device, Tensor> by_device;
};

thread_local DrawCounters draw_counters;
thread_local autograd::DrawScope* innermost_draw_scope = nullptr;

}  // namespace

void ManualSeed(uint64_t seed) {
  draw_counters.seed = seed;
  for (const auto& [device, counter] : draw_counters.by_device) draw_counters.Restart(counter);
}

namespace autograd {

Tensor DrawSeed(Device device) { return DrawScope::Draw(innermost_draw_scope, device); }

DrawScope::DrawScope(std::vector<Tensor>* recorded, const std::vector<Tensor>* replayed)
    : recorded_(recorded), replayed_(replayed), outer_(std::exchange(innermost_draw_scope, this)) {}

DrawScope::~DrawScope() { innermost_draw_scope = outer_; }

Tensor DrawScope::Draw(DrawScope* scope, Device device) {
  if (scope == nullptr) {
    const Tensor& counter = draw_counters.On(device);
    const Tensor next = raw::Select(counter, 0, 0);
    Tensor seed = raw::Clone(next, DType::kInt64, device);
    raw::Write({next, true}, raw::Select(counter, 0, 1));
    return seed;
  }
  if (scope->recorded_ != nullptr) return scope->recorded_->emplace_back(Draw(scope->outer_, device));
  INFINI_CHECK(scope->next_ < scope->replayed_->size(),
               "a function that is run again for backward drew random numbers that it cannot repeat");
  return (*scope->replayed_)[scope->next_++];
}

}  // namespace autograd
}  // namespace infini_train
