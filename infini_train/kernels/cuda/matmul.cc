#include <algorithm>
#include <map>
#include <vector>

#include <cublasLt.h>

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/cuda/fingerprint.h"
#include "infini_train/kernels/cuda/products.h"
#include "infini_train/kernels/cuda/runtime.h"

#define INFINI_CUBLAS_CHECK(call) CheckCublas((call), #call)

// cuBLAS reads matrices by columns, so it sees ours transposed. It is asked for cᵀ = bᵀ aᵀ.
namespace infini_train::kernels::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr int kMaxCandidates = 8;
// Hopper keeps only 14 bits of a float8 product's sums, unless it is slowed to move them into float32 as it
// goes. That is worth it for sums as long as a vocabulary, whose many small terms would vanish.
constexpr int64_t kMostQuickFloat8Terms = 1 << 14;

void CheckCublas(cublasStatus_t status, const char* what) {
  INFINI_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt failed in {}: {}", what,
               cublasLtGetStatusString(status));
}

cudaDataType CublasTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3:
      return CUDA_R_8F_E4M3;
    case DType::kFloat8E5M2:
      return CUDA_R_8F_E5M2;
    case DType::kFloat16:
      return CUDA_R_16F;
    case DType::kBFloat16:
      return CUDA_R_16BF;
    case DType::kFloat32:
      return CUDA_R_32F;
    default:
      Fail("[matmul] does not support {} on this device", dtype);
  }
}

// A batch of matrices as cuBLAS finds them in memory.
struct Layout {
  explicit Layout(const Tensor& x)
      : transposed(x.stride(2) != 1 || x.stride(1) < x.size(2)),
        rows(x.size(transposed ? 1 : 2)),
        columns(x.size(transposed ? 2 : 1)),
        leading(x.stride(transposed ? 2 : 1)),
        batch(x.size(0)),
        batch_stride(batch > 1 ? x.stride(0) : 0),
        type(CublasTypeOf(x.dtype())) {
    const int64_t bits = (x.offset() | batch_stride) * SizeOf(x.dtype()) | 256;  // Storage is aligned to 256.
    alignment = bits & -bits;
  }

  auto operator<=>(const Layout&) const = default;

  int32_t transposed;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batch;
  int64_t batch_stride;
  cudaDataType type;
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
  Plan(cublasLtHandle_t handle, const Problem& problem, const MatmulArgs& args) {
    // CUBLAS_COMPUTE_32F never rounds float32 operands to TF32.
    INFINI_CUBLAS_CHECK(cublasLtMatmulDescInit(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Set(CUBLASLT_MATMUL_DESC_TRANSA, problem.b.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_TRANSB, problem.a.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    if (IsFloat8(args.a.dtype()))
      Set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{args.a.size(2) <= kMostQuickFloat8Terms});
    PointAt(args);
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
    candidates_.resize(kMaxCandidates);
    INFINI_CUBLAS_CHECK(cublasLtMatmulAlgoGetHeuristic(handle, &operation_, &b_, &a_, &c_, &c_, &preference,
                                                       kMaxCandidates, candidates_.data(), &found));
    INFINI_CHECK(found > 0, "[matmul] cuBLASLt has no kernel for a result of {} by {}", problem.c.columns,
                 problem.c.rows);
    candidates_.resize(found);
  }

  void Run(cublasLtHandle_t handle, const MatmulArgs& args) {
    const bool can_repeat = !args.out.accumulate && args.out.tensor.is_contiguous();
    // In a small result, rounding could hide a different order of additions by luck.
    const bool shows_order = args.out.tensor.numel() >= (1 << 17);
    if (candidates_.size() > 1 && can_repeat && shows_order && RepeatedWork::IsTuning()) Tune(handle, args);
    RunWith(candidates_[0], handle, args);
  }

 private:
  using Candidate = cublasLtMatmulHeuristicResult_t;

  // Keeps the fastest candidate among those that add up in the first one's order, and are seen to give its
  // bits. Timing thus never changes a result, and a resumed run needs no record of what was chosen.
  void Tune(cublasLtHandle_t handle, const MatmulArgs& args) {
    const auto bits_of = [&](const Candidate& candidate) {
      RunWith(candidate, handle, args);
      return Fingerprint(args.out.tensor);
    };
    const Candidate first = candidates_[0];
    const uint64_t bits = bits_of(first);
    std::erase_if(candidates_, [&](const Candidate& other) { return SplitsOf(other) != SplitsOf(first); });
    if (bits == 0) return;  // Zeros tell nothing, about the order or the speed.
    std::erase_if(candidates_, [&](const Candidate& other) { return bits_of(other) != bits; });

    // In rounds, so that a drifting clock rate favours none.
    constexpr int kRounds = 3;
    constexpr int kRunsPerRound = 3;
    const Stream stream = Stream::Current(args.a.device());
    Backend& backend = BackendOf(stream.device);
    std::vector<Backend::Timestamp> marks = {backend.Now(stream)};
    for (size_t turn = 0; turn < kRounds * candidates_.size(); ++turn) {
      for (int run = 0; run < kRunsPerRound; ++run)
        RunWith(candidates_[turn % candidates_.size()], handle, args);
      marks.push_back(backend.Now(stream));
    }
    std::vector<double> seconds(candidates_.size());
    for (size_t turn = 0; turn + 1 < marks.size(); ++turn) {
      seconds[turn % seconds.size()] += backend.SecondsBetween(marks[turn], marks[turn + 1]);
    }
    const auto fastest = std::min_element(seconds.begin(), seconds.end());
    candidates_ = {seconds.empty() ? first : candidates_[fastest - seconds.begin()]};
  }

  static int32_t SplitsOf(const Candidate& candidate) {
    int32_t splits = 0;
    size_t written = 0;
    INFINI_CUBLAS_CHECK(cublasLtMatmulAlgoConfigGetAttribute(&candidate.algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
                                                             &splits, sizeof(splits), &written));
    return splits;
  }

  void RunWith(const Candidate& choice, cublasLtHandle_t handle, const MatmulArgs& args) {
    const Tensor workspace =
        Tensor::Empty({static_cast<int64_t>(choice.workspaceSize)}, DType::kUInt8, args.a.device());
    PointAt(args);
    const float alpha = 1;
    const float beta = args.out.accumulate ? 1 : 0;
    void* c = args.out.tensor.mutable_data();
    INFINI_CUBLAS_CHECK(cublasLtMatmul(handle, &operation_, &alpha, args.b.data(), &b_, args.a.data(), &a_,
                                       &beta, c, &c_, c, &c_, &choice.algo, workspace.mutable_data(),
                                       workspace.bytes(), StreamOn(args.a.device())));
  }

  void PointAt(const MatmulArgs& args) {
    if (args.bias.defined()) Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias.data());
    if (!IsFloat8(args.a.dtype())) return;
    Set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, raw::UnitOf(args.b).data());
    Set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, raw::UnitOf(args.a).data());
  }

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
  std::vector<Candidate> candidates_;  // The first is the one in use.
};

void CublasMatmul(const MatmulArgs& args) {
  constexpr size_t kMaxPlans = 4096;
  thread_local std::map<int, cublasLtHandle_t> handles;
  thread_local std::map<Problem, Plan> plans;

  const Device device = args.a.device();
  INFINI_CUDA_CHECK(cudaSetDevice(device.index));
  cublasLtHandle_t& handle = handles[device.index];
  if (handle == nullptr) INFINI_CUBLAS_CHECK(cublasLtCreate(&handle));

  // The epilogue reads the bias in vectors, and the heuristic takes that for granted.
  if (args.bias.defined() && reinterpret_cast<uintptr_t>(args.bias.data()) % 16 != 0) {
    const Tensor aligned = args.bias.NewEmpty(args.bias.shape());
    copy(device, aligned, args.bias);
    return CublasMatmul({args.out, args.a, args.b, aligned});
  }

  if (plans.size() >= kMaxPlans) plans.clear();
  const Problem problem{device.index, Layout(args.a), Layout(args.b), Layout(args.out.tensor),
                        args.bias.defined()};
  plans.try_emplace(problem, handle, problem, args).first->second.Run(handle, args);
}

// A float8 operand (1, count, depth) as cuBLASLt takes it: along the depth, with the zeros that pad that.
Tensor AlongPaddedDepth(const Tensor& x) {
  Tensor matrix = raw::Select(x, 0, 0);
  if (matrix.stride(1) != 1) {
    const Tensor by_rows = raw::Transpose(matrix);
    const Tensor by_columns = raw::EmptyFloat8ByColumns(by_rows.shape(), x.dtype(), x.device());
    recode(x.device(), {.by_columns = by_columns, .in = by_rows});
    matrix = raw::Transpose(by_columns);
  }
  return matrix.Alias({1, x.size(1), RoundUp(x.size(2), kFloat8Multiple)}, {0, matrix.stride(0), 1},
                      matrix.offset());
}

void Matmul(const MatmulArgs& args) {
  if (!IsFloat8(args.a.dtype())) return CublasMatmul(args);
  const Tensor b = raw::Transpose(args.b);
  if ((args.a.stride(2) == 1) != (b.stride(2) == 1) && TryCrosswiseProduct(args)) return;
  CublasMatmul({args.out, AlongPaddedDepth(args.a), raw::Transpose(AlongPaddedDepth(b)), args.bias});
}

}  // namespace

void RegisterMatmul() {
  matmul.Register(DeviceType::kCuda, Matmul);
  recode.Register(DeviceType::kCuda, Recode);
}

}  // namespace infini_train::kernels::cuda
