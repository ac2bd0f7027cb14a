#pragma once

#include "infini_train/core/kernel.h"
#include "infini_train/core/random.h"
#include "infini_train/core/tensor.h"
#include "infini_train/kernels/math.h"
#include "infini_train/kernels/work.h"

// The few general kernels that most of the everyday ops are made of, and the math that their back ends share.
// The rules of kernels.h hold. "Exact" is the type in which a dtype's values are computed: wide for floats,
// and int64 for the rest.
namespace infini_train::kernels {

constexpr DType ExactDType(DType dtype) { return IsFloating(dtype) ? Widen(dtype) : DType::kInt64; }

enum class Fold : uint8_t { kSum, kProduct, kMax, kMin };

// Whether `a` displaces `b` as the largest or smallest. A NaN displaces any number.
template <typename T>
INFINI_HOST_DEVICE bool Beats(Fold fold, T a, T b) {
  return (fold == Fold::kMax ? a > b : a < b) || (math::IsNan(a) && !math::IsNan(b));
}

template <typename T>
INFINI_HOST_DEVICE T Combine(Fold fold, T a, T b) {
  if (fold == Fold::kSum) return a + b;
  if (fold == Fold::kProduct) return a * b;
  return Beats(fold, b, a) ? b : a;
}

struct FoldArgs {
  Tensor out;      // (outer, inner), exact
  Tensor indices;  // (outer, inner) int64: where each extreme first occurs. Optional
  Tensor in;       // (outer, count, inner), of any dtype
  Fold fold;
};
inline constinit Kernel<void(const FoldArgs&)> fold{
    "fold", [](const FoldArgs& args) { return Traffic({args.out, args.indices, args.in}); }};

// Running sums along the middle of (outer, count, inner), from its start or its end. Both are exact.
inline constinit Kernel<void(const Tensor& out, const Tensor& in, bool backwards)> scan{
    "scan", [](const Tensor& out, const Tensor& in, bool) { return Traffic({out, in}); }};

// The softmax of each row, or its logarithm. All tensors are matrices of one floating dtype.
inline constinit Kernel<void(const Tensor& out, const Tensor& in, bool log)> softmax{
    "softmax", [](const Tensor& out, const Tensor& in, bool) { return Traffic({out, in}); }};
inline constinit Kernel<void(const Tensor& in_grad, const Tensor& out_grad, const Tensor& out, bool log)>
    softmax_backward{"softmax_backward", [](const Tensor& in_grad, const Tensor& out_grad, const Tensor& out,
                                            bool) { return Traffic({in_grad, out_grad, out}); }};

// Each element of `values` is paired with the element of `table` that has the same coordinates, but for
// `index`'s value along `dim`. An index outside the table is an error.
struct IndexArgs {
  Tensor table;
  Tensor values;  // Shaped like index, in the table's dtype
  Tensor index;   // int64, with any strides
  int dim;

  // The table's elements at index 0, shaped like `index`.
  Tensor Origins() const { return table.Alias(index.shape(), table.strides().With(dim, 0), table.offset()); }
};
// Reads the values from the table, which may have any strides.
inline constinit Kernel<void(const IndexArgs&)> gather{
    "gather", [](const IndexArgs& args) { return Traffic({args.values, args.values}); }};
// Adds the values to an exact table, or writes them. Of those with one place, the last along `dim` stays.
inline constinit Kernel<void(const IndexArgs&, bool add)> scatter{
    "scatter", [](const IndexArgs& args, bool) { return Traffic({args.values, args.values}); }};

// An unsigned number that rises as `value` does, or as it falls. NaN is the largest value, and -0 equals 0.
template <typename T>
INFINI_HOST_DEVICE auto SortKey(T value, bool descending) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  Key key = BitCast<Key>(value == 0 ? T{0} : value);
  key = std::is_floating_point_v<T> && key >= kSign ? ~key : key ^ kSign;
  if (math::IsNan(value)) key = ~Key{0};
  return descending ? ~key : key;
}

// order (rows, k) int64 = where the first k values of each row of `in` (rows, count; exact) are, once sorted.
// Equal values keep their order.
inline constinit Kernel<void(const Tensor& order, const Tensor& in, bool descending)> argsort{
    "argsort", [](const Tensor& order, const Tensor& in, bool) { return Traffic({order, in}); }};

// Which elements dropout keeps: a pure function of a key and the element's index.
struct DropoutRule {
  uint32_t threshold;  // Of 2^32
  double scale;

  // For elements 2 `pair` and the next, what they are multiplied by.
  template <typename T>
  INFINI_HOST_DEVICE std::array<T, 2> Factors(RandomKey key, int64_t pair) const {
    const uint64_t bits = key.Bits(pair);
    const auto factor = [&](uint32_t draw) { return draw >= threshold ? static_cast<T>(scale) : 0; };
    return {factor(bits), factor(bits >> 32)};
  }
};
// `out` and `in` have one floating dtype, and are cut evenly into a part for each of the int64 `seeds`.
inline constinit Kernel<void(const Tensor& out, const Tensor& in, const Tensor& seeds, DropoutRule)> dropout{
    "dropout",
    [](const Tensor& out, const Tensor& in, const Tensor&, DropoutRule) { return Traffic({out, in}); }};

}  // namespace infini_train::kernels
