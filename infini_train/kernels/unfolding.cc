#include "infini_train/kernels/unfolding.h"

#include "infini_train/kernels/raw.h"

namespace infini_train::kernels {
namespace {

// The input with a border of zeros, and the patches that the weight is multiplied by.
class Unfolding {
 public:
  Unfolding(const ConvolutionArgs& args, DType dtype)
      : args_(args),
        padded_(Tensor::Empty({args.in.size(0), args.in.size(1) + 2 * args.padding[0],
                               args.in.size(2) + 2 * args.padding[1], args.in.size(3)},
                              dtype, args.in.device())) {
    raw::Fill(padded_, 0);
  }

  Tensor Interior() const {
    return raw::Narrow(raw::Narrow(padded_, 1, args_.padding[0], args_.in.size(1)), 2, args_.padding[1],
                       args_.in.size(2));
  }

  // An overlapping view: (batch, out height, out width, height, width, a group's channels).
  Tensor Patches(int64_t group) const {
    const Shape& out = args_.out.shape();
    const Shape& weight = args_.weight.shape();
    const Shape& step = padded_.strides();
    return padded_.Alias({out[0], out[1], out[2], weight[1], weight[2], weight[3]},
                         {step[0], step[1] * args_.stride[0], step[2] * args_.stride[1],
                          step[1] * args_.dilation[0], step[2] * args_.dilation[1], 1},
                         group * weight[3]);
  }
  Tensor PatchRows(int64_t group) const { return raw::Reshape(Patches(group), {-1, args_.weight.stride(0)}); }

  // A group's part of a tensor like the output or the weight, as a matrix.
  Tensor OutputPart(const Tensor& out, int64_t group) const { return Part(raw::Rows(out), 1, group); }
  Tensor WeightPart(const Tensor& weight, int64_t group) const {
    return Part(raw::Reshape(weight, {weight.size(0), -1}), 0, group);
  }

 private:
  Tensor Part(const Tensor& matrix, int dim, int64_t group) const {
    const int64_t size = matrix.size(dim) / args_.groups;
    return raw::Narrow(matrix, dim, group * size, size);
  }

  const ConvolutionArgs& args_;
  const Tensor padded_;
};

}  // namespace

void ConvolveInSteps(const ConvolutionArgs& args) {
  const Unfolding in(args, args.in.dtype());
  raw::Copy(in.Interior(), args.in);
  for (int64_t group = 0; group < args.groups; ++group) {
    raw::MatmulInto({in.OutputPart(args.out, group)}, in.PatchRows(group),
                    raw::Transpose(in.WeightPart(args.weight, group)));
  }
  if (args.bias.defined()) raw::Write({args.out, true}, args.bias);
}

void ConvolveBackwardInSteps(const ConvolutionGrads& grads, const ConvolutionArgs& args) {
  if (grads.bias.defined()) raw::SumInto({grads.bias}, args.out);
  if (grads.weight.defined()) {
    const Unfolding in(args, args.in.dtype());
    raw::Copy(in.Interior(), args.in);
    for (int64_t group = 0; group < args.groups; ++group) {
      raw::MatmulInto({in.WeightPart(grads.weight, group)}, raw::Transpose(in.OutputPart(args.out, group)),
                      in.PatchRows(group));
    }
  }
  if (!grads.in.defined()) return;
  const Unfolding sums(args, Widen(args.in.dtype()));
  for (int64_t group = 0; group < args.groups; ++group) {
    const Tensor places = sums.Patches(group);
    const Tensor patches = places.NewEmpty(places.shape());
    raw::MatmulInto({raw::Reshape(patches, {-1, args.weight.stride(0)})}, sums.OutputPart(args.out, group),
                    sums.WeightPart(args.weight, group));
    // Patches overlap, but the same piece of each does not, if it is no larger than the stride.
    const auto piece_size = [&](int axis) {
      return std::max<int64_t>(args.stride[axis] / args.dilation[axis], 1);
    };
    for (int64_t y = 0; y < places.size(3); y += piece_size(0)) {
      for (int64_t x = 0; x < places.size(4); x += piece_size(1)) {
        const auto piece = [&](const Tensor& all) {
          const Tensor band = raw::Narrow(all, 3, y, std::min(piece_size(0), all.size(3) - y));
          return raw::Narrow(band, 4, x, std::min(piece_size(1), all.size(4) - x));
        };
        raw::Write({piece(places), true}, piece(patches));
      }
    }
  }
  raw::Copy(grads.in, sums.Interior());
}

}  // namespace infini_train::kernels
