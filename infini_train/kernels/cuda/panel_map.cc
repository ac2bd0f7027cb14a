#include "infini_train/kernels/cuda/panel_map.h"

#include "infini_train/kernels/cuda/runtime.h"

namespace infini_train::kernels::cuda {

bool HasAlignedRows(const Tensor& x, DType dtype) {
  if (!x.defined()) return true;
  constexpr int64_t kMostValues = 1 << 30;
  const int64_t aligned = 16 / SizeOf(dtype);
  const bool has_aligned_rows =
      x.rank() == 1 || (x.stride(0) % aligned == 0 && x.stride(0) >= x.size(1) && x.size(0) < kMostValues);
  return x.dtype() == dtype && x.numel() > 0 && x.stride(-1) == 1 && x.offset() % aligned == 0 &&
         x.size(-1) < kMostValues && has_aligned_rows;
}

CUtensorMap InputPanels(const Tensor& x, int rows) {
  // From the runtime, so that the library loads on a machine without the driver.
  static const auto encode = [] {
    void* function = nullptr;
    INFINI_CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // The engine lists dimensions from the innermost.
  const int64_t bytes = SizeOf(x.dtype());
  cuuint64_t sizes[kMaxRank], strides[kMaxRank];
  cuuint32_t box[kMaxRank], steps[kMaxRank];
  for (int i = 0, dim = x.rank() - 1; dim >= 0; ++i, --dim) {
    sizes[i] = x.size(dim);
    strides[i] = x.stride(dim) * bytes;
    box[i] = i == 0 ? 128 / bytes : dim == rows ? 64 : 1;
    steps[i] = 1;
  }
  CUtensorMap map;
  const CUresult status = encode(
      &map, bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, x.rank(),
      const_cast<void*>(x.data()), sizes, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  INFINI_CHECK(status == CUDA_SUCCESS, "CUDA cannot describe a tensor of shape {}: error {}", x.shape(),
               static_cast<int>(status));
  return map;
}

}  // namespace infini_train::kernels::cuda
