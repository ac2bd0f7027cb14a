// Runs ops by their PyTorch names, for run_ops.py, which documents the files.
//
//   run_ops DEVICE CASES INPUTS RESULTS   writes each case's outputs and gradients
//   run_ops DEVICE CASES INPUTS           prints each case's seconds per call

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include "infini_train/core/stream.h"
#include "infini_train/io/safetensors.h"
#include "infini_train/io/weights.h"
#include "infini_train/ops/ops.h"

namespace infini_train {
namespace {

using Tensors = std::vector<Tensor>;

// A tensor, or else a list of numbers, of which "None" has none.
struct Argument {
  // NOLINTBEGIN(google-explicit-constructor)
  operator const Tensor&() const { return tensor; }
  operator std::vector<int64_t>() const { return {numbers.begin(), numbers.end()}; }
  // NOLINTEND(google-explicit-constructor)

  double real() const { return numbers.at(0); }
  int64_t whole() const { return numbers.at(0); }
  Scalar scalar() const { return is_real ? Scalar(real()) : Scalar(whole()); }
  TensorOrScalar either() const {
    return tensor.defined() ? tensor : is_real ? TensorOrScalar(real()) : whole();
  }
  Shape shape() const { return Shape(std::vector<int64_t>(numbers.begin(), numbers.end())); }
  Size2d pair() const { return {whole(), static_cast<int64_t>(numbers.back())}; }
  std::optional<int> dim() const { return numbers.empty() ? std::nullopt : std::optional<int>(whole()); }
  Dims dims() const {
    Dims all;
    all.list.assign(numbers.begin(), numbers.end());
    return all;
  }

  Tensor tensor;
  std::vector<double> numbers;
  bool is_real = false;
};
using Arguments = const std::vector<Argument>&;

struct Outputs : Tensors {
  // NOLINTBEGIN(google-explicit-constructor)
  Outputs(const Tensor& one) : Tensors{one} {}
  Outputs(const Indexed& both) : Tensors{both.values, both.indices} {}
  Outputs(const Tensors& all) : Tensors(all) {}
  // NOLINTEND(google-explicit-constructor)
};

// The tensors from the second argument on.
Tensors Rest(Arguments a) {
  Tensors rest;
  for (size_t i = 1; i < a.size(); ++i) rest.push_back(a[i].tensor);
  return rest;
}

Reduction ReductionOf(const Argument& index) { return static_cast<Reduction>(index.whole()); }

#define OP(name, ...) {#name, [](Arguments a) -> Outputs { return __VA_ARGS__; }}
#define UNARY(name, Function) OP(name, Function(a[0].tensor))
#define INFIX(name, symbol) OP(name, a[0].either() symbol a[1].either())
#define BINARY(name, Function) OP(name, Function(a[0].either(), a[1].either()))
#define REDUCTION(name, Function) OP(name, Function(a[0], a[1].dims(), a[2].whole()))
#define ALONG(name, Function) OP(name, Function(a[0], a[1].whole()))
#define LOSS(name, Function) OP(name, Function(a[0], a[1], ReductionOf(a[2])))

// clang-format off
const std::map<std::string, Outputs (*)(Arguments)> kOps = {
    UNARY(neg, -), UNARY(abs, Abs), UNARY(sign, Sign), UNARY(floor, Floor), UNARY(ceil, Ceil), UNARY(round, Round),
    UNARY(trunc, Trunc), UNARY(square, Square), UNARY(sqrt, Sqrt), UNARY(rsqrt, Rsqrt), UNARY(exp, Exp),
    UNARY(reciprocal, Reciprocal), UNARY(expm1, Expm1), UNARY(log, Log), UNARY(log2, Log2), UNARY(log10, Log10),
    UNARY(log1p, Log1p), UNARY(sin, Sin), UNARY(cos, Cos), UNARY(tan, Tan), UNARY(asin, Asin), UNARY(acos, Acos),
    UNARY(atan, Atan), UNARY(sinh, Sinh), UNARY(cosh, Cosh), UNARY(tanh, Tanh), UNARY(erf, Erf),
    UNARY(isnan, IsNan), UNARY(isinf, IsInf), UNARY(isfinite, IsFinite), UNARY(logical_not, !),
    UNARY(relu, Relu), UNARY(silu, Silu), UNARY(gelu, Gelu), UNARY(gelu_tanh, GeluTanh), UNARY(mish, Mish),
    UNARY(sigmoid, Sigmoid), UNARY(logsigmoid, LogSigmoid), UNARY(softplus, Softplus), UNARY(hardswish, Hardswish),
    OP(leaky_relu, LeakyRelu(a[0], a[1].real())), OP(elu, Elu(a[0], a[1].real())),
    ALONG(softmax, Softmax), ALONG(log_softmax, LogSoftmax), OP(dropout, Dropout(a[0], a[1].real())),

    INFIX(add, +), INFIX(sub, -), INFIX(mul, *), INFIX(div, /), INFIX(remainder, %),
    INFIX(eq, ==), INFIX(ne, !=), INFIX(lt, <), INFIX(le, <=), INFIX(gt, >), INFIX(ge, >=),
    BINARY(floor_divide, FloorDivide), BINARY(pow, Pow), BINARY(atan2, Atan2), BINARY(maximum, Maximum),
    BINARY(minimum, Minimum), OP(logical_and, a[0].tensor & a[1].tensor), OP(logical_or, a[0].tensor | a[1].tensor),
    OP(logical_xor, a[0].tensor ^ a[1].tensor), OP(clamp, Clamp(a[0], a[1].either(), a[2].either())),
    OP(clamp_min, ClampMin(a[0], a[1].either())), OP(clamp_max, ClampMax(a[0], a[1].either())),
    OP(where, Where(a[0], a[1].either(), a[2].either())), OP(masked_fill, MaskedFill(a[0], a[1], a[2].scalar())),
    ALONG(tril, Tril), ALONG(triu, Triu),

    REDUCTION(sum, Sum), REDUCTION(prod, Prod), REDUCTION(mean, Mean), REDUCTION(amax, Amax), REDUCTION(amin, Amin),
    REDUCTION(logsumexp, LogSumExp), REDUCTION(any, Any), REDUCTION(all, All), ALONG(cumsum, Cumsum),
    OP(var, Var(a[0], a[1].dims(), a[2].whole(), a[3].whole())),
    OP(std, Std(a[0], a[1].dims(), a[2].whole(), a[3].whole())),
    OP(vector_norm, VectorNorm(a[0], a[1].real(), a[2].dims(), a[3].whole())),
    OP(argmax, Argmax(a[0], a[1].dim(), a[2].whole())), OP(argmin, Argmin(a[0], a[1].dim(), a[2].whole())),
    OP(max, Max(a[0], a[1].whole(), a[2].whole())), OP(min, Min(a[0], a[1].whole(), a[2].whole())),
    OP(sort, Sort(a[0], a[1].whole(), a[2].whole())), OP(topk, Topk(a[0], a[1].whole(), a[2].whole(), a[3].whole())),

    OP(narrow, Narrow(a[0], a[1].whole(), a[2].whole(), a[3].whole())),
    OP(select, Select(a[0], a[1].whole(), a[2].whole())),
    OP(slice, Slice(a[0], a[1].whole(), a[2].whole(), a[3].whole(), a[4].whole())),
    OP(transpose, Transpose(a[0], a[1].whole(), a[2].whole())), OP(permute, Permute(a[0], a[1].dims().list)),
    OP(expand, Expand(a[0], a[1].shape())), OP(reshape, Reshape(a[0], a[1].shape())),
    OP(flatten, Flatten(a[0], a[1].whole(), a[2].whole())), ALONG(unsqueeze, Unsqueeze), ALONG(diagonal, Diagonal),
    OP(squeeze, a[1].dim() ? Squeeze(a[0], a[1].whole()) : Squeeze(a[0])), ALONG(unbind, Unbind), ALONG(flip, Flip),
    OP(split, Split(a[0], a[1], a[2].whole())), OP(chunk, Chunk(a[0], a[1].whole(), a[2].whole())),
    OP(cat, Cat(Rest(a), a[0].whole())), OP(stack, Stack(Rest(a), a[0].whole())), UNARY(contiguous, Contiguous),
    OP(repeat, Repeat(a[0], a[1].shape())), OP(roll, Roll(a[0], a[1].whole(), a[2].whole())),
    OP(pad, Pad(a[0], a[1], a[2].scalar())), OP(to, To(a[0], a[1].tensor.dtype())),

    OP(gather, Gather(a[0], a[1].whole(), a[2])), OP(index_select, IndexSelect(a[0], a[1].whole(), a[2])),
    OP(scatter, Scatter(a[0], a[1].whole(), a[2], a[3])), OP(scatter_add, ScatterAdd(a[0], a[1].whole(), a[2], a[3])),
    OP(index_add, IndexAdd(a[0], a[1].whole(), a[2], a[3])), ALONG(one_hot, OneHot),
    OP(embedding, Embedding(a[0], a[1])),

    OP(matmul, Matmul(a[0], a[1])), OP(linear, Linear(a[0], a[1], a[2])), OP(dot, Dot(a[0], a[1])),
    OP(outer, Outer(a[0], a[1])), ALONG(normalize, Normalize), OP(layer_norm, LayerNorm(a[0], a[1], a[2])),
    OP(rms_norm, RmsNorm(a[0], a[1])), OP(cosine_similarity, CosineSimilarity(a[0], a[1], a[2].whole())),
    OP(attention, ScaledDotProductAttention(a[0], a[1], a[2], {.mask = a[3], .causal = a[4].whole() != 0})),

    LOSS(mse_loss, MseLoss), LOSS(l1_loss, L1Loss), LOSS(kl_div, KlDiv), LOSS(nll_loss, NllLoss),
    LOSS(binary_cross_entropy, BinaryCrossEntropy),
    LOSS(binary_cross_entropy_with_logits, BinaryCrossEntropyWithLogits),
    OP(huber_loss, HuberLoss(a[0], a[1], ReductionOf(a[2]), a[3].real())),
    OP(smooth_l1_loss, SmoothL1Loss(a[0], a[1], ReductionOf(a[2]), a[3].real())),
    OP(cross_entropy, CrossEntropy(a[0], a[1], {ReductionOf(a[2])})),

    OP(conv2d, Conv2d(a[0], a[1], a[2], {a[3].pair(), a[4].pair(), a[5].pair(), a[6].whole()})),
    OP(max_pool2d, MaxPool2d(a[0], a[1].pair(), {a[2].pair(), a[3].pair(), a[4].pair(), a[5].whole() != 0})),
    OP(avg_pool2d, AvgPool2d(a[0], a[1].pair(), {a[2].pair(), a[3].pair(), 1, a[4].whole() != 0, a[5].whole() != 0})),
    OP(adaptive_avg_pool2d, AdaptiveAvgPool2d(a[0], a[1].pair())),
};
// clang-format on

class Case {
 public:
  Case(const std::string& line, int number, const io::SafetensorsFile& file, Device device)
      : prefix_(fmt::format("{}.", number)), device_(device) {
    const auto read = [&](const std::string& name) {
      const auto entry = file.entries().find(prefix_ + name);
      if (entry == file.entries().end()) return Tensor();
      Tensor tensor = Tensor::Empty(entry->second.shape, entry->second.dtype, device);
      file.Read(entry->first, tensor);
      return tensor;
    };
    std::istringstream words(line);
    std::string word;
    words >> word;
    op_ = kOps.at(word);
    while (words >> word) {
      Argument& argument = arguments_.emplace_back();
      argument.is_real = word.find_first_of(".f") != std::string::npos;
      std::istringstream items(word == "None" ? "" : word);
      for (std::string item; std::getline(items, item, ',');) argument.numbers.push_back(std::stod(item));
      const Tensor memory = read(fmt::format("memory{}", arguments_.size() - 1));
      if (!memory.defined()) continue;
      Shape shape;
      Shape strides;
      for (size_t i = 2; i < argument.numbers.size(); ++i)
        (i % 2 == 0 ? shape : strides).push_back(argument.numbers[i]);
      argument.tensor =
          memory.Alias(shape, strides, argument.numbers[1]).set_requires_grad(argument.whole() != 0);
    }
    for (int i = 0; file.entries().contains(fmt::format("{}weight{}", prefix_, i)); ++i)
      weights_.push_back(read(fmt::format("weight{}", i)));
  }

  // Forward, and backward if there are weights.
  Outputs Run(BackwardOptions options = {}) const {
    for (const Argument& argument : arguments_) {
      if (argument.tensor.defined()) argument.tensor.ZeroGrad();
    }
    Outputs outputs = op_(arguments_);
    if (!weights_.empty())
      Backward(std::span(outputs).first(std::min(weights_.size(), outputs.size())), weights_, options);
    return outputs;
  }

  void AddResults(nn::StateDict& results) const {
    const auto add = [&](const char* kind, size_t index, const Tensor& x) {
      if (x.defined()) results[fmt::format("{}{}{}", prefix_, kind, index)] = To(x.Detach(), Device::Cpu());
    };
    const Outputs outputs = Run();
    Synchronize(device_);
    for (size_t i = 0; i < outputs.size(); ++i) add("output", i, outputs[i]);
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].tensor.defined()) add("grad", i, arguments_[i].tensor.grad());
    }
  }

  // The best of three rounds, each of enough calls to last 10 ms.
  double Seconds() {
    // As with torch.autograd.grad, the gradients are computed and then stored nowhere.
    for (Argument& argument : arguments_) {
      if (!argument.tensor.defined()) continue;
      const Tensor leaf = std::exchange(argument.tensor, argument.tensor.Detach());
      autograd::Record("cut", {leaf}, {argument.tensor}, [](autograd::Gradients& /*grads*/) {});
    }
    const auto time = [&](int64_t calls) {
      const auto start = std::chrono::steady_clock::now();
      for (int64_t i = 0; i < calls; ++i) Run({.retain_graph = true});
      Synchronize(device_);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
    };
    time(2);
    const int64_t calls = 1 + 0.01 / time(1);
    return std::min({time(calls), time(calls), time(calls)});
  }

 private:
  std::string prefix_;
  Device device_;
  Outputs (*op_)(Arguments);
  std::vector<Argument> arguments_;
  Tensors weights_;
};

void RunCases(std::span<char*> words) {
  INFINI_CHECK(words.size() == 4 || words.size() == 5, "usage: run_ops DEVICE CASES INPUTS [RESULTS]");
  const Device device = Device::Parse(words[1]);
  std::ifstream lines(words[2]);
  const io::SafetensorsFile inputs(words[3]);
  nn::StateDict results;
  int number = 0;
  for (std::string line; std::getline(lines, line); ++number) {
    Case one(line, number, inputs, device);
    if (words.size() == 4) {
      std::cout << one.Seconds() << "\n";
      continue;
    }
    try {
      one.AddResults(results);
    } catch (const Error& error) {
      std::cout << number << " " << error.what() << "\n";
    }
  }
  if (words.size() == 5) io::WriteSafetensors(words[4], results);
}

}  // namespace
}  // namespace infini_train

int main(int argc, char** argv) try {
  infini_train::RunCases({argv, static_cast<size_t>(argc)});
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
