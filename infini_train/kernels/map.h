#pragma once

#include <array>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "infini_train/core/kernel.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/elementwise.h"
#include "infini_train/kernels/update_rules.h"
#include "infini_train/kernels/work.h"

// The kernel that applies an elementwise functor, and what back ends share in implementing it.
namespace infini_train::kernels {

// Calls a functor on `input(0)`, `input(1)`, ..., and returns its results as an array.
template <typename F, typename Input>
INFINI_HOST_DEVICE auto Apply(const F& functor, const Input& input) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    const auto result = functor(input(kIndex)...);
    if constexpr (std::is_arithmetic_v<decltype(result)>) {
      return std::array{result};
    } else {
      return result;
    }
  }(std::make_integer_sequence<int, F::kInputs>());
}

template <typename F>
inline constexpr int kOutputs =
    std::tuple_size_v<decltype(Apply(std::declval<F>(), std::declval<float (*)(int)>()))>;

// The outputs, then the inputs. Outputs share a shape, to which the inputs broadcast; dtypes and strides
// are free. An output may be one of the inputs. But for the first, an undefined output is dropped, and an
// undefined input reads as zero.
template <typename F>
using MapOperands = std::array<Tensor, kOutputs<F> + F::kInputs>;

template <typename F>
inline constinit Kernel<void(const MapOperands<F>&, const F&)> map{
    F::kName, [](const MapOperands<F>& operands, const F&) { return Traffic(operands); }};

// Calls `body.operator()<F>()` for each functor that a back end must register.
template <typename Body>
void ForEachFunctor(const Body& body) {
  ForEachType(UnaryFunctors{}, body);
  ForEachType(UnaryFunctors{}, [&]<typename F>() { body.template operator()<Chain<F>>(); });
  ForEachType(OtherFunctors{}, body);
  ForEachType(UpdateFunctors{}, body);
}

// The type in which a functor runs: float64 if any operand is; int64 if none is floating and the functor
// takes integers; else float32.
inline DType MapDType(std::span<const Tensor> operands, bool takes_integers = false) {
  for (const Tensor& operand : operands) {
    if (!operand.defined()) continue;
    if (operand.dtype() == DType::kFloat64) return DType::kFloat64;
    takes_integers &= !IsFloating(operand.dtype());
  }
  return takes_integers ? DType::kInt64 : DType::kFloat32;
}

// A type that carries a value between two dtypes without rounding it twice.
inline DType CopyDType(DType to, DType from) {
  if (!IsFloating(from)) return SizeOf(from) == 1 && IsFloating(to) ? DType::kFloat32 : DType::kInt64;
  return to == DType::kFloat64 ? to : Widen(from);
}

}  // namespace infini_train::kernels
