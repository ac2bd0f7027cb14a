#include <vector>

#include "infini_train/core/float8.h"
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
  auto* codes = static_cast<Float8E5M2*>(Operand::Output(args.float8_grad).data);
  T* losses = args.losses.mutable_data<T>();
  T* log_sum_exp = args.log_sum_exp.defined() ? args.log_sum_exp.mutable_data<T>() : nullptr;

  ParallelFor(args.logits.size(0), 4 * ChunkOf(columns), [&](int64_t begin, int64_t end) {
    std::vector<T> buffer(columns);
    for (int64_t row = begin; row < end; ++row) {
      const Operand from = logits + row * columns;
      const Operand to = writes_grad && codes == nullptr ? from : Operand();
      T* x = StoreTarget(to, buffer.data());
      const int64_t target = targets[row];
      T target_logit = 0;
      T log_sum = 0;
      if (target >= 0) {
        const T* loaded = Load(from, args.classes, x);
        if (loaded != x) std::copy_n(loaded, args.classes, x);
        const int64_t column = target - args.first_class;
        const bool is_here = column >= 0 && column < args.classes;
        if (is_here) target_logit = x[column];
        if (log_sum_exp != nullptr && writes_grad) {
          const T shift = log_sum_exp[row];
          const T scale = args.grad_scale;
          for (int64_t i = 0; i < args.classes; ++i) x[i] = math::Exp(x[i] - shift) * scale;
        } else {
          log_sum = SoftmaxInPlace<T>(x, args.classes, 1, args.grad_scale);
        }
        if (is_here) x[column] -= args.grad_scale;
      }
      if (log_sum_exp == nullptr) {
        losses[row] = log_sum - target_logit;
      } else if (!writes_grad) {
        losses[row] = -target_logit;
        log_sum_exp[row] = log_sum;
      }
      std::fill(x + (target >= 0 ? args.classes : 0), x + columns, 0);
      Store(to, columns, x);
      if (codes != nullptr)
        std::transform(x, x + columns, codes + row * columns, [](T value) { return Float8E5M2(value); });
    }
  });
}

void CrossEntropy(const CrossEntropyArgs& args) {
  for (int64_t target : std::span(args.targets.data<int64_t>(), args.targets.numel())) {
    INFINI_CHECK(target < args.classes || args.log_sum_exp.defined(),
                 "[cross_entropy] target {} is outside the {} classes", target, args.classes);
  }
  DispatchWide(args.logits.dtype(), "cross_entropy", [&]<typename T>() { CrossEntropyAs<T>(args); });
}

}  // namespace

void RegisterCrossEntropy() { cross_entropy.Register(DeviceType::kCpu, CrossEntropy); }

}  // namespace infini_train::kernels::cpu
