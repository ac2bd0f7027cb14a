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

CUtensorMap InputPanels(const Tensor& matrix) {
  // From the runtime, so that the library loads on a machine without the driver.
  static const auto encode = [] {
    void* function = nullptr;
    INFINI_CUDA_CHECK(
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const int64_t size = SizeOf(matrix.dtype());
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.size(1)),
                              static_cast<cuuint64_t>(matrix.size(0))};
  const cuuint64_t row_bytes = matrix.stride(0) * size;
  const cuuint32_t box[] = {static_cast<cuuint32_t>(128 / size), 64};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status = encode(
      &map, size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2,
      const_cast<void*>(matrix.data()), sizes, &row_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  INFINI_CHECK(status == CUDA_SUCCESS, "CUDA cannot describe a matrix of shape {}: error {}", matrix.shape(),
               static_cast<int>(status));
  return map;
}

}  // namespace infini_train::kernels::cuda
