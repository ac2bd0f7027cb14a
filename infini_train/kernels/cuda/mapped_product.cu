// On Hopper, the feed-forward networks' functors run inside fused_product.cuh's kernel. Other functors,
// cards, dtypes and sizes take the product and the map one after the other.

#include "infini_train/kernels/cuda/fused_product.cuh"
#include "infini_train/kernels/mapped_product.h"

namespace infini_train::kernels::cuda {
namespace {

// Tells the copy engine how to move a bfloat16 matrix in pieces of Panels, `rows` at a time.
CUtensorMap DescribePanels(const Tensor& matrix, Operand operand, cuuint32_t rows) {
  // From the runtime, so that the library loads on a machine without the driver.
  static const auto encode = [] {
    void* function = nullptr;
    INFINI_CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.size(1)),
                              static_cast<cuuint64_t>(matrix.size(0))};
  const cuuint64_t row_bytes = matrix.stride(0) * sizeof(BFloat16);
  const cuuint32_t box[] = {kTile, rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, operand.data, sizes, &row_bytes,
                                 box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  INFINI_CHECK(status == CUDA_SUCCESS, "CUDA cannot describe a matrix of shape {}: error {}", matrix.shape(),
               static_cast<int>(status));
  return map;
}

CUtensorMap InputPanels(const Tensor& matrix) {
  return DescribePanels(matrix, Operand::Input(matrix), kTile);
}

bool SuitsCopyEngine(const Tensor& x) {
  if (!x.defined()) return true;
  const bool has_aligned_rows =
      x.rank() == 1 || (x.stride(0) % 8 == 0 && x.stride(0) >= x.size(1) && x.size(0) < (1 << 30));
  return x.dtype() == DType::kBFloat16 && x.numel() > 0 && x.stride(-1) == 1 && x.offset() % 8 == 0 &&
         x.size(-1) % 8 == 0 && x.size(-1) < (1 << 30) && has_aligned_rows;
}

template <typename F, int kSums, bool kTransposed>
void FusedMappedProduct(const MappedProductArgs<F>& args) {
  using Product = FusedProduct<F, kSums, kTransposed>;
  const auto kernel = FusedProductKernel<F, kSums, kTransposed>;
  const Device device = args.a.device();
  const Tensor weight = kTransposed ? raw::Transpose(args.b) : args.b;
  const Tensor& first = args.outputs[0];
  const bool has_column_sums = args.column_sums.tensor.defined();

  cudaFuncAttributes attributes;
  INFINI_CUDA_CHECK(cudaSetDevice(device.index));
  INFINI_CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel));
  // With too few tiles to fill the card, cuBLASLt's smaller ones are faster.
  bool suits = attributes.ptxVersion == 90 && first.numel() >= (2 << 20) &&
               std::ssize(args.inputs) == Product::kInputs &&
               (kTransposed ? !has_column_sums : !args.bias.defined());
  for (const Tensor* x : {&args.a, &weight, &args.bias}) suits = suits && SuitsCopyEngine(*x);
  for (const Tensor& x : args.inputs) suits = suits && SuitsCopyEngine(x);
  for (const Tensor& x : args.outputs) suits = suits && SuitsCopyEngine(x);
  if (!suits) return MappedProductInSteps(args);

  const Shape shares_shape = first.shape().With(0, CeilDiv(first.size(0), Product::kWarpRows));
  const Tensor shares = has_column_sums ? Tensor::Empty(shares_shape, DType::kFloat32, device) : Tensor();
  Product p{.left = InputPanels(args.a),
            .weight = InputPanels(weight),
            .bias = static_cast<const uint32_t*>(Operand::Input(args.bias).data),
            .column_sums = static_cast<float2*>(Operand::Output(shares).data),
            .rows = static_cast<int>(first.size(0)),
            .depth = static_cast<int>(args.a.size(1)),
            .columns = static_cast<int>(first.size(1))};
  std::transform(args.inputs.begin(), args.inputs.end(), p.inputs, InputPanels);
  for (int i = 0; i < kOutputs<F>; ++i) {
    const Tensor& output = args.outputs[i];
    p.has_output[i] = output.defined();
    if (output.defined()) p.outputs[i] = DescribePanels(output, Operand::Output(output), Product::kWarpRows);
  }

  const int64_t pairs = CeilDiv(p.rows, 2 * Product::kRows) * CeilDiv(p.columns, Product::kPanels * kTile);
  const int64_t clusters = std::min<int64_t>(pairs, PropertiesOf(device).multiProcessorCount / 2);
  Launch(kernel, device, {2 * clusters, Product::kThreads, Product::kSharedBytes, 2}, p);
  if (has_column_sums) raw::SumInto(args.column_sums, shares);
}

template <typename F, int kSums, bool kTransposed>
void RegisterFused() {
  mapped_product<F>.Register(DeviceType::kCuda, FusedMappedProduct<F, kSums, kTransposed>);
}

}  // namespace

void RegisterMappedProduct() {
  RegisterMappedProductsInSteps(DeviceType::kCuda);
  RegisterFused<WithSlope<GeluTanh>, 1, true>();
  RegisterFused<Mul, 1, false>();
  RegisterFused<SwiGluKeepingInputs, 2, true>();
  RegisterFused<SwiGluBackward, 1, false>();
}

}  // namespace infini_train::kernels::cuda
