// Times the ops that are not plain products, forward and backward, at the shapes of the training workloads.

#include <functional>

#include <benchmark/benchmark.h>

#include "infini_train/autograd/graph.h"
#include "infini_train/core/stream.h"
#include "infini_train/ops/ops.h"

namespace infini_train {
namespace {

using Inputs = std::vector<Tensor>;

// A copy whose gradient goes nowhere, so that backward times the op and no accumulation.
Tensor Cut(const Tensor& leaf) {
  Tensor x = leaf.Detach();
  autograd::Record("cut", {leaf}, {x}, [](autograd::Gradients& /*grads*/) {});
  return x;
}

// What one call must do, to report a rate beside the time.
struct Work {
  const char* unit;
  double forward;
  double backward;
};

void Time(benchmark::State& state, Device device, const char* unit, double amount,
          const std::function<void()>& call) {
  constexpr int kCallsPerWait = 10;
  call();
  Synchronize(device);
  while (state.KeepRunningBatch(kCallsPerWait)) {
    for (int i = 0; i < kCallsPerWait; ++i) call();
    Synchronize(device);
  }
  state.counters[unit] = {amount, benchmark::Counter::kIsIterationInvariantRate};
}

void Register(const std::string& name, const std::vector<std::pair<Shape, DType>>& shapes, Work work,
              const std::function<Inputs(const Inputs&)>& op) {
  for (const bool backward : {false, true}) {
    const auto run = [=](benchmark::State& state) {
      const Device device = Device::Parse("auto");
      const Autocast autocast(DType::kBFloat16);
      Inputs leaves, inputs, grads;
      for (const auto& [shape, dtype] : shapes) {
        leaves.push_back(Normal(shape, RandomKey(leaves.size()), 1, dtype, device).set_requires_grad());
        inputs.push_back(Cut(leaves.back()));
      }
      const Inputs outputs = op(inputs);
      for (const Tensor& out : outputs)
        grads.push_back(Normal(out.shape(), RandomKey(9), 1, out.dtype(), device));
      if (backward) {
        Time(state, device, work.unit, work.backward,
             [&] { Backward(outputs, grads, {.retain_graph = true}); });
      } else {
        Time(state, device, work.unit, work.forward, [&] { op(inputs); });
      }
    };
    benchmark::RegisterBenchmark((name + (backward ? "/backward" : "/forward")).c_str(), run)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

void RegisterAttention(int64_t batch, int64_t length, int64_t heads, int64_t kv_heads, int64_t size) {
  const double flops = 2.0 * batch * heads * length * length * size;
  Register(fmt::format("attention/{}x{}x{}of{}x{}", batch, length, heads, kv_heads, size),
           {{{batch, length, heads + 2 * kv_heads, size}, DType::kBFloat16}}, {"FLOP", flops, 2.5 * flops},
           [=](const Inputs& x) { return Inputs{CausalAttention(x[0], kv_heads)}; });
}

void RegisterFeedForward(const char* name, Activation activation, int64_t rows, int64_t width,
                         int64_t inner) {
  const bool gated = activation == Activation::kSwiGlu;
  const int64_t hidden = gated ? 2 * inner : inner;
  const double flops = 2.0 * rows * width * (hidden + inner);
  const std::vector<std::pair<Shape, DType>> shapes = {{{rows, width}, DType::kBFloat16},
                                                       {{hidden, width}, DType::kBFloat16},
                                                       {{hidden}, DType::kBFloat16},
                                                       {{width, inner}, DType::kBFloat16}};
  Register(fmt::format("feed_forward/{}", name), shapes, {"FLOP", flops, 2 * flops}, [=](const Inputs& x) {
    return Inputs{FeedForward(x[0], {x[1], gated ? Tensor() : x[2]}, activation, {x[3]})};
  });
}

// The cost of an op apart from its arithmetic: allocating, dispatching, recording, and freeing it all.
void TimeSmallOp(benchmark::State& state, Tensor (*op)(const Tensor&, const Tensor&)) {
  const Tensor a = Ones({4, 4}).set_requires_grad();
  const Tensor b = Ones({4, 4}).set_requires_grad();
  while (state.KeepRunning()) op(a, b);
}
BENCHMARK_CAPTURE(TimeSmallOp, add, [](const Tensor& a, const Tensor& b) { return a + b; });
BENCHMARK_CAPTURE(TimeSmallOp, mul, [](const Tensor& a, const Tensor& b) { return a * b; });
BENCHMARK_CAPTURE(TimeSmallOp, relu, [](const Tensor& a, const Tensor& /*b*/) { return Relu(a); });
BENCHMARK_CAPTURE(TimeSmallOp, sum, [](const Tensor& a, const Tensor& /*b*/) { return Sum(a); });

void RegisterAll() {
  constexpr DType kHalf = DType::kBFloat16;
  constexpr DType kFull = DType::kFloat32;
  RegisterAttention(32, 1024, 12, 12, 64);
  RegisterAttention(8, 2048, 32, 8, 64);
  RegisterAttention(2, 8192, 32, 8, 64);
  RegisterAttention(4, 2048, 24, 8, 128);
  for (const Shape& rows : {Shape{32768, 768}, Shape{16384, 2048}}) {
    Register(fmt::format("add_norm/{}", rows[1]),
             {{rows, kFull}, {rows, kHalf}, {{rows[1]}, kFull}, {{rows[1]}, kFull}},
             {"bytes", 14.0 * rows.numel(), 14.0 * rows.numel()}, [](const Inputs& x) {
               const Normed normed = AddNorm(x[0], x[1], x[2], x[3], {});
               return Inputs{normed.sum, normed.out};
             });
  }
  RegisterFeedForward("gelu", Activation::kGeluTanh, 32768, 768, 3072);
  RegisterFeedForward("swiglu", Activation::kSwiGlu, 16384, 2048, 8192);
  const Shape hidden = {32768, 3072};
  Register("gelu", {{hidden, kHalf}}, {"bytes", 4.0 * hidden.numel(), 6.0 * hidden.numel()},
           [](const Inputs& x) { return Inputs{GeluTanh(x[0])}; });
  const Shape gate_up = {16384, 16384};
  Register("swiglu", {{gate_up, kHalf}}, {"bytes", 3.0 * gate_up.numel(), 5.0 * gate_up.numel()},
           [](const Inputs& x) { return Inputs{SwiGlu(x[0])}; });
}

}  // namespace
}  // namespace infini_train

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  infini_train::RegisterAll();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
