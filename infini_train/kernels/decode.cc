#include "infini_train/kernels/decode.h"

#include "infini_train/kernels/raw.h"

namespace infini_train::kernels {

Work MatvecWork(const MatvecArgs& args) { return Traffic({args.out, args.x, args.weight}); }

MatvecArgs AfterNorm(const MatvecArgs& args) {
  if (!args.norm.weight.defined()) return args;
  const Device device = args.x.device();
  MatvecArgs rest = args;
  rest.norm = {};
  rest.x = Tensor::Empty(args.x.shape(), args.dtype, device);
  norm(device, {.out = rest.x,
                .sum = args.norm.sum,
                .inverse_std = Tensor::Empty({args.x.size(0)}, DType::kFloat32, device),
                .x = args.x,
                .branch = args.norm.branch,
                .weight = args.norm.weight,
                .bias = args.norm.bias,
                .epsilon = args.norm.epsilon,
                .center = args.norm.center});
  return rest;
}

void MatvecInSteps(const MatvecArgs& args) {
  const Tensor x = AfterNorm(args).x;
  const Tensor& out = args.out;
  Tensor weight = args.weight;
  if (args.scales.defined()) {
    weight = x.NewEmpty(weight.shape());
    dequantize(x.device(), weight, args.weight, args.scales);
  }
  const bool gated = args.epilogue == Epilogue::kSwiGlu;
  const Tensor product = gated ? out.NewEmpty({x.size(0), weight.size(0)}) : out;
  raw::MatmulInto({product}, x, raw::Transpose(weight), args.bias);
  if (gated) raw::MapInto(SwiGlu(), {out, raw::Half(product, 0), raw::Half(product, 1)});
  if (args.epilogue == Epilogue::kGeluTanh) raw::MapInto(GeluTanh(), {out, out});
  if (args.epilogue == Epilogue::kGelu) raw::MapInto(Gelu(), {out, out});
  if (args.epilogue == Epilogue::kRelu) raw::MapInto(Relu(), {out, out});
}

}  // namespace infini_train::kernels
