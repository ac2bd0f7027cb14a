#include <map>
#include <memory>
#include <vector>

#include <cudnn.h>

#include "infini_train/kernels/cuda/general.h"
#include "infini_train/kernels/cuda/runtime.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/kernels/unfolding.h"

namespace infini_train::kernels::cuda {
namespace {

void CheckCudnn(cudnnStatus_t status) {
  INFINI_CHECK(status == CUDNN_STATUS_SUCCESS, "[conv2d] cuDNN failed: {}", cudnnGetErrorString(status));
}

template <typename Object>
std::shared_ptr<Object> MakeCudnn(cudnnStatus_t (*create)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* object = nullptr;
  CheckCudnn(create(&object));
  return {object, destroy};
}

// The thread's handle, on its current stream. Never destroyed: the driver may be gone by then.
cudnnHandle_t CudnnOn(Device device) {
  thread_local std::map<Device, cudnnHandle_t> handles;
  cudaStream_t stream = StreamOn(device);
  cudnnHandle_t& handle = handles[device];
  if (handle == nullptr) CheckCudnn(cudnnCreate(&handle));
  CheckCudnn(cudnnSetStream(handle, stream));
  return handle;
}

// cuDNN's fast kernels want their operands on 16-byte boundaries, which a view may miss.
Tensor OnBoundary(const Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.data()) % 16 == 0 ? x : raw::Clone(x, x.dtype(), x.device());
}

class CudnnConvolution {
 public:
  explicit CudnnConvolution(const ConvolutionArgs& args) : device_(args.in.device()), key_{device_.index} {
    const DType dtype = args.in.dtype();
    INFINI_CHECK(Widen(dtype) == DType::kFloat32, "[conv2d] does not support {} on this device", dtype);
    INFINI_CHECK(std::max(args.in.numel(), args.out.numel()) <= INT32_MAX,
                 "[conv2d] takes fewer than 2^31 elements at a time on a GPU; split the batch");
    const cudnnDataType_t type = dtype == DType::kFloat32    ? CUDNN_DATA_FLOAT
                                 : dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16
                                                             : CUDNN_DATA_HALF;
    const Shape& x = args.in.shape();
    const Shape& y = args.out.shape();
    const Shape& w = args.weight.shape();
    CheckCudnn(cudnnSetTensor4dDescriptor(in_.get(), CUDNN_TENSOR_NHWC, type, x[0], x[3], x[1], x[2]));
    CheckCudnn(cudnnSetTensor4dDescriptor(out_.get(), CUDNN_TENSOR_NHWC, type, y[0], y[3], y[1], y[2]));
    CheckCudnn(cudnnSetFilter4dDescriptor(weight_.get(), type, CUDNN_TENSOR_NHWC, w[0], w[3], w[1], w[2]));
    CheckCudnn(cudnnSetConvolution2dDescriptor(window_.get(), args.padding[0], args.padding[1],
                                               args.stride[0], args.stride[1], args.dilation[0],
                                               args.dilation[1], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    CheckCudnn(cudnnSetConvolutionGroupCount(window_.get(), args.groups));
    // float32 means float32, not TF32.
    CheckCudnn(
        cudnnSetConvolutionMathType(window_.get(), IsHalf(dtype) ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH));

    key_.push_back(type);
    for (const Shape& sizes : {x, w, Shape(args.stride), Shape(args.padding), Shape(args.dilation)})
      key_.insert(key_.end(), sizes.begin(), sizes.end());
  }

  void Forward(const Tensor& out, const Tensor& in, const Tensor& weight) const {
    Run<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                       cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward,
                                       in_.get(), in, weight_.get(), weight, out_.get(), out);
  }
  void InputGrad(const Tensor& in_grad, const Tensor& out_grad, const Tensor& weight) const {
    Run<cudnnConvolutionBwdDataAlgoPerf_t>(
        cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionBackwardDataWorkspaceSize,
        cudnnConvolutionBackwardData, weight_.get(), weight, out_.get(), out_grad, in_.get(), in_grad);
  }
  void WeightGrad(const Tensor& weight_grad, const Tensor& out_grad, const Tensor& in) const {
    Run<cudnnConvolutionBwdFilterAlgoPerf_t>(
        cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnGetConvolutionBackwardFilterWorkspaceSize,
        cudnnConvolutionBackwardFilter, in_.get(), in, out_.get(), out_grad, weight_.get(), weight_grad);
  }

 private:
  // Uses the first algorithm, in cuDNN's order of expected speed, that gives the same bits each time.
  template <typename Candidate>
  void Run(auto rank, auto measure, auto convolve, auto a_layout, const Tensor& a, auto b_layout,
           const Tensor& b, auto result_layout, const Tensor& result) const {
    cudnnHandle_t handle = CudnnOn(device_);
    thread_local std::map<std::vector<int64_t>, Candidate> chosen;
    if (!chosen.contains(key_)) {
      std::array<Candidate, 32> candidates{};
      int count = 0;
      CheckCudnn(rank(handle, a_layout, b_layout, window_.get(), result_layout, candidates.size(), &count,
                      candidates.data()));
      const auto best =
          std::find_if(candidates.begin(), candidates.begin() + count, [&](Candidate& candidate) {
            return candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
                   measure(handle, a_layout, b_layout, window_.get(), result_layout, candidate.algo,
                           &candidate.memory) == CUDNN_STATUS_SUCCESS;
          });
      INFINI_CHECK(best != candidates.begin() + count,
                   "[conv2d] cuDNN has no repeatable kernel for these shapes");
      chosen[key_] = *best;
    }
    const Candidate& choice = chosen[key_];
    const Tensor workspace = Tensor::Empty({static_cast<int64_t>(choice.memory)}, DType::kUInt8, device_);
    const float one = 1;
    const float zero = 0;
    CheckCudnn(convolve(handle, &one, a_layout, OnBoundary(a).data(), b_layout, OnBoundary(b).data(),
                        window_.get(), choice.algo, workspace.mutable_data(), choice.memory, &zero,
                        result_layout, result.mutable_data()));
  }

  const Device device_;
  std::vector<int64_t> key_;
  const std::shared_ptr<cudnnTensorStruct> in_ =
      MakeCudnn(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::shared_ptr<cudnnTensorStruct> out_ =
      MakeCudnn(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::shared_ptr<cudnnFilterStruct> weight_ =
      MakeCudnn(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const std::shared_ptr<cudnnConvolutionStruct> window_ =
      MakeCudnn(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
};

void Convolve(const ConvolutionArgs& args) {
  CudnnConvolution(args).Forward(args.out, args.in, args.weight);
  if (args.bias.defined()) raw::Write({args.out, true}, args.bias);
}

void ConvolveBackward(const ConvolutionGrads& grads, const ConvolutionArgs& args) {
  // For the few channels of an image, cuDNN's repeatable float32 kernels are many times slower than its
  // others.
  if (args.in.dtype() == DType::kFloat32 && args.in.size(3) <= 4) return ConvolveBackwardInSteps(grads, args);
  const CudnnConvolution plan(args);
  if (grads.in.defined()) plan.InputGrad(grads.in, args.out, args.weight);
  if (grads.weight.defined()) plan.WeightGrad(grads.weight, args.out, args.in);
  if (grads.bias.defined()) raw::SumInto({grads.bias}, args.out);
}

}  // namespace

void RegisterConvolution() {
  convolution.Register(DeviceType::kCuda, Convolve);
  convolution_backward.Register(DeviceType::kCuda, ConvolveBackward);
}

}  // namespace infini_train::kernels::cuda
