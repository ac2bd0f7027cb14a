#include <map>

#include <cublasLt.h>

#include "infini_train/kernels/cuda/runtime.h"
#include "infini_train/kernels/kernels.h"

#define INFINI_CUBLAS_CHECK(call) CheckCublas((call), #call)

// cuBLAS reads matrices by columns, so it sees ours transposed. It is asked for cᵀ = bᵀ aᵀ.
namespace infini_train::kernels::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;

void CheckCublas(cublasStatus_t status, const char* what) {
  INFINI_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt failed in {}: {}", what,
               cublasLtGetStatusString(status));
}

// A batch of matrices as cuBLAS finds them in memory.
struct Layout {
  explicit Layout(const Tensor& x)
      : transposed(x.stride(2) != 1 || x.stride(1) < x.size(2)),
        rows(x.size(transposed ? 1 : 2)),
        columns(x.size(transposed ? 2 : 1)),
        leading(x.stride(transposed ? 2 : 1)),
        batch(x.size(0)),
        batch_stride(batch > 1 ? x.stride(0) : 0) {
    DispatchDType(TypeList<float, BFloat16, Float16>{}, x.dtype(), "matmul", [&]<typename T>() {
      type = std::is_same_v<T, float> ? CUDA_R_32F : std::is_same_v<T, BFloat16> ? CUDA_R_16BF : CUDA_R_16F;
    });
    const uintptr_t bits = reinterpret_cast<uintptr_t>(x.data()) | batch_stride * SizeOf(x.dtype()) | 256;
    alignment = bits & -bits;
  }

  auto operator<=>(const Layout&) const = default;

  int32_t transposed;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch;
  int64_t batch_stride;
  cudaDataType type = CUDA_R_32F;
  uint32_t alignment = 0;
};

struct Problem {
  int device;
  Layout a, b, c;
  bool bias;

  auto operator<=>(const Problem&) const = default;
};

// cuBLASLt's descriptions of a problem, and its choice of kernel. They are plain data that need no freeing.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Problem& problem) {
    // CUBLAS_COMPUTE_32F never rounds float32 operands to TF32.
    INFINI_CUBLAS_CHECK(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Set(CUBLASLT_MATMUL_DESC_TRANSA, problem.b.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, problem.a.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    Describe(&a_, problem.a);
    Describe(&b_, problem.b);
    Describe(&c_, problem.c);

    cublasLtMatmulPreferenceOpaque_t preference;
    INFINI_CUBLAS_CHECK(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      INFINI_CUBLAS_CHECK(
          cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    // The other schemes round partial sums to 16 bits.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment);
    int found = 0;
    INFINI_CUBLAS_CHECK(cublasLtMatmulAlgoGetHeuristic(handle, &operation_, &b_, &a_, &c_, &c_, &preference,
                                                       1, &choice_, &found));
    INFINI_CHECK(found > 0, "[matmul] cuBLASLt has no kernel for a result of {} by {}", problem.c.columns,
                 problem.c.rows);
  }

  void Run(cublasLtHandle_t handle, const MatmulArgs& args, cudaStream_t stream) {
    const Tensor workspace =
        Tensor::Empty({static_cast<int64_t>(choice_.workspaceSize)}, DType::kUInt8, args.a.device());
    if (args.bias.defined()) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias.data());
    const float alpha = 1;
    const float beta = args.out.accumulate ? 1 : 0;
    void* c = args.out.tensor.mutable_data();
    INFINI_CUBLAS_CHECK(cublasLtMatmul(handle, &operation_, &alpha, args.b.data(), &b_, args.a.data(), &a_,
                                       &beta, c, &c_, c, &c_, &choice_.algo, workspace.mutable_data(),
                                       workspace.bytes(), stream));
  }

 private:
  template <typename T>
  void Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    INFINI_CUBLAS_CHECK(
        cublasLtMatmulDescSetAttribute(&operation_, attribute, static_cast<const void*>(&value), sizeof(T)));
  }

  static void Describe(cublasLtMatrixLayout_t description, const Layout& layout) {
    INFINI_CUBLAS_CHECK(
        cublasLtMatrixLayoutInit(description, layout.type, layout.rows, layout.columns, layout.leading));
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      INFINI_CUBLAS_CHECK(cublasLtMatrixLayoutSetAttribute(description, attribute, &value, sizeof(value)));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout.batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  }

  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t a_, b_, c_;
  cublasLtMatmulHeuristicResult_t choice_;
};

void Matmul(const MatmulArgs& args) {
  constexpr size_t kMaxPlans = 4096;
  thread_local std::map<int, cublasLtHandle_t> handles;
  thread_local std::map<Problem, Plan> plans;

  const Device device = args.a.device();
  cudaStream_t stream = StreamOn(device);
  cublasLtHandle_t& handle = handles[device.index];
  if (handle == nullptr) INFINI_CUBLAS_CHECK(cublasLtCreate(&handle));

  // The epilogue reads the bias in vectors, and the heuristic takes that for granted.
  if (args.bias.defined() && reinterpret_cast<uintptr_t>(args.bias.data()) % 16 != 0) {
    const Tensor aligned = args.bias.NewEmpty(args.bias.shape());
    copy(device, aligned, args.bias);
    return Matmul({args.out, args.a, args.b, aligned});
  }

  if (plans.size() >= kMaxPlans) plans.clear();
  const Problem problem{device.index, Layout(args.a), Layout(args.b), Layout(args.out.tensor),
                        args.bias.defined()};
  plans.try_emplace(problem, handle, problem).first->second.Run(handle, args, stream);
}

}  // namespace

void RegisterMatmul() { matmul.Register(DeviceType::kCuda, Matmul); }

}  // namespace infini_train::kernels::cuda
