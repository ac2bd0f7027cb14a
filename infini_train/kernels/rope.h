#pragma once

#include "infini_train/kernels/raw.h"

namespace infini_train::kernels {

// Turns each value in the first half of a head with its partner in the second, and copies the other heads.
struct RopeArgs {
  Tensor out;
  Tensor in;  // (batch, length, heads, size)
  int64_t turned_heads;
  Tensor cos, sin;  // They broadcast to (batch, length, 1, size / 2).
  bool inverse;
};
inline constinit Kernel<void(const RopeArgs&)> rope{
    "rope", [](const RopeArgs& args) { return Traffic({args.out, args.in}); }};

// As calls of simpler kernels, for any strides and dtypes.
inline void RopeInSteps(const RopeArgs& args) {
  const auto turned = [&](const Tensor& x, int half) {
    return raw::Half(raw::Narrow(x, 2, 0, args.turned_heads), half);
  };
  const auto others = [&](const Tensor& x) {
    return raw::Narrow(x, 2, args.turned_heads, x.size(2) - args.turned_heads);
  };
  raw::MapInto(Rotate{args.inverse}, {turned(args.out, 0), turned(args.out, 1), turned(args.in, 0),
                                      turned(args.in, 1), args.cos, args.sin});
  raw::Copy(others(args.out), others(args.in));
}

}  // namespace infini_train::kernels
