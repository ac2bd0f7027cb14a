#include <vector>

#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/softmax.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {
namespace {

template <typename T>
void CrossEntropyAs(const CrossEntropyArgs& args) {
  const int64_t columns = args.logits.size(1);
  const auto* targets = args.targets.data<int64_t>();
  const bool writes_grad = args.grad_scale != 0;
  const Operand logits = writes_grad ? Operand::Output(args.logits) : Operand::Input(args.logits);
  T* losses = args.losses.mutable_data<T>();

  ParallelFor(args.logits.size(0), 4 * ChunkOf(columns), [&](int64_t begin, int64_t end) {
    std::vector<T> buffer(columns);
    for (int64_t row = begin; row < end; ++row) {
      const Operand from = logits + row * columns;
      const Operand to = writes_grad ? from : Operand();
      T* x = StoreTarget(to, buffer.data());
      const int64_t target = targets[row];
      losses[row] = 0;
      if (target >= 0) {
        const T* loaded = Load(from, args.classes, x);
        if (loaded != x) std::copy_n(loaded, args.classes, x);
        const T target_logit = x[target];
        losses[row] = SoftmaxInPlace<T>(x, args.classes, 1, args.grad_scale) - target_logit;
        x[target] -= args.grad_scale;
      }
      std::fill(x + (target >= 0 ? args.classes : 0), x + columns, 0);
      Store(to, columns, x);
    }
  });
}

void CrossEntropy(const CrossEntropyArgs& args) {
  for (int64_t target : std::span(args.targets.data<int64_t>(), args.targets.numel())) {
    INFINI_CHECK(target < args.classes, "[cross_entropy] target {} is outside the {} classes", target,
                 args.classes);
  }
  DispatchWide(args.logits.dtype(), "cross_entropy", [&]<typename T>() { CrossEntropyAs<T>(args); });
}

}  // namespace

void RegisterCrossEntropy() { cross_entropy.Register(DeviceType::kCpu, CrossEntropy); }

}  // namespace infini_train::kernels::cpu
