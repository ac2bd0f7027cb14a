// A back end from outside the library, as docs/extending.md describes one. Its memory is the host's, but
// faults on any access from outside its kernels and copies.

#include <cstring>
#include <memory>

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "infini_train/core/backend.h"
#include "infini_train/core/strided_loop.h"
#include "infini_train/kernels/generators.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/nn/layers.h"
#include "infini_train/optim/optimizer.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

constexpr int64_t kToyBytes = int64_t{1} << 28;
std::byte* toy_memory = nullptr;

struct OnToyDevice {
  OnToyDevice() { mprotect(toy_memory, kToyBytes, PROT_READ | PROT_WRITE); }
  ~OnToyDevice() { mprotect(toy_memory, kToyBytes, PROT_NONE); }
};

class ToyBackend final : public Backend {
 public:
  ToyBackend() {
    toy_memory =
        static_cast<std::byte*>(mmap(nullptr, kToyBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }

  int device_count() const override { return 1; }
  DeviceInfo Describe(int /*index*/) const override { return {.name = "Toy"}; }
  void* Allocate(int /*index*/, int64_t bytes) override {
    return used_ + bytes <= kToyBytes ? toy_memory + std::exchange(used_, used_ + RoundUp(bytes, 256))
                                      : nullptr;
  }
  void Free(int /*index*/, void* /*memory*/, int64_t /*bytes*/) override {}
  void Copy(Stream /*stream*/, void* to, const void* from, int64_t bytes) override {
    const OnToyDevice running;
    std::memcpy(to, from, bytes);
  }

 private:
  int64_t used_ = 0;
};

// The toy has only float32 and float64.
using ToyTypes = TypeList<float, double>;

double ToyLoad(const Tensor& x, int64_t offset) {
  double value = 0;
  if (!x.defined()) return value;
  DispatchDType(ToyTypes(), x.dtype(), "toy", [&]<typename T>() { value = x.data<T>()[offset]; });
  return value;
}

void ToyStore(const kernels::Destination& to, int64_t offset, double value) {
  const Tensor& x = to.tensor;
  if (!x.defined()) return;
  if (to.accumulate) value += ToyLoad(x, offset);
  DispatchDType(ToyTypes(), x.dtype(), "toy", [&]<typename T>() { x.mutable_data<T>()[offset] = value; });
}

template <typename F>
void ToyMap(const kernels::MapOperands<F>& operands, const F& functor) {
  const OnToyDevice running;
  constexpr int kOut = kernels::kOutputs<F>;
  const StridedLoop<kOut + F::kInputs> loop(operands[0].shape(), operands);
  for (int64_t i = 0; i < loop.rows * loop.columns; ++i) {
    const auto row = loop.RowOffsets(i / loop.columns);
    const auto offset = [&](int k) { return row[k] + i % loop.columns * loop.column_strides[k]; };
    const auto results =
        kernels::Apply(functor, [&](int k) { return ToyLoad(operands[kOut + k], offset(kOut + k)); });
    for (int k = 0; k < kOut; ++k) ToyStore({operands[k]}, offset(k), results[k]);
  }
}

template <typename Generator>
void ToyGenerate(const Tensor& out, const Generator& generator) {
  const OnToyDevice running;
  for (int64_t i = 0; i < out.numel(); ++i) ToyStore({out}, i, generator.template At<float>(i));
}

void ToySum(const kernels::SumArgs& args) {
  const OnToyDevice running;
  const int64_t count = args.in.size(1), inner = args.in.size(2);
  for (int64_t i = 0; i < args.out.tensor.numel(); ++i) {
    double total = 0;
    for (int64_t k = 0; k < count; ++k) {
      const double value = ToyLoad(args.in, (i / inner * count + k) * inner + i % inner);
      total += args.square ? value * value : value;
    }
    ToyStore(args.out, i, total);
  }
}

void ToyMatmul(const kernels::MatmulArgs& args) {
  const OnToyDevice running;
  const Tensor& out = args.out.tensor;
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t n = i % out.size(2), m = i / out.size(2) % out.size(1),
                  batch = i / out.size(2) / out.size(1);
    const auto at = [&](const Tensor& x, int64_t row, int64_t column) {
      return batch * x.stride(0) + row * x.stride(1) + column * x.stride(2);
    };
    double total = ToyLoad(args.bias, n);
    for (int64_t k = 0; k < args.a.size(2); ++k) {
      total += ToyLoad(args.a, at(args.a, m, k)) * ToyLoad(args.b, at(args.b, k, n));
    }
    ToyStore(args.out, at(out, m, n), total);
  }
}

Device ToyDevice() {
  if (CustomBackendName().empty()) {
    constexpr DeviceType kToy = DeviceType::kCustom;
    RegisterBackend("toy", std::make_unique<ToyBackend>());
    kernels::ForEachFunctor([]<typename F>() { kernels::map<F>.Register(kToy, ToyMap<F>); });
    ForEachType(kernels::Generators(),
                []<typename G>() { kernels::generate<G>.Register(kToy, ToyGenerate<G>); });
    kernels::copy.Register(kToy, [](const Tensor& out, const Tensor& in) {
      ToyMap<kernels::Affine>({out, in}, {.scale = 1, .shift = 0});
    });
    kernels::sum.Register(kToy, ToySum);
    kernels::matmul.Register(kToy, ToyMatmul);
  }
  return Device::Parse("toy");
}

class ToyModel : public nn::Module {
 public:
  Tensor Forward(const Tensor& x) const { return down_(Tanh(up_(x))); }

 private:
  nn::Child<nn::Linear> up_ = AddChild<nn::Linear>("up", 1, 6);
  nn::Child<nn::Linear> down_ = AddChild<nn::Linear>("down", 6, 1);
};

std::vector<float> ToyLosses(Device device) {
  ToyModel model;
  model.Initialize(device, /*seed=*/1);
  optim::AdamW optimizer(model.Parameters(), {.learning_rate = 0.05});
  const Tensor x = To(Normal({8, 1}, RandomKey(0), 1), device);
  std::vector<float> losses;
  for (int step = 0; step < 30; ++step) {
    optimizer.ZeroGrad();
    const Tensor error = model.Forward(x) - Sin(x), loss = Mean(error * error);
    Backward(loss);
    optimizer.Step(loss);
    losses.push_back(loss.Item());
  }
  return losses;
}

TEST(CustomBackend, TrainsAsTheCpuDoes) {
  const std::vector<float> losses = ToyLosses(ToyDevice());
  EXPECT_THAT(losses, testing::Pointwise(testing::FloatNear(1e-5), ToyLosses(Device::Cpu())));
  EXPECT_LT(losses.back(), losses.front() / 5);
}

TEST(CustomBackend, SaysWhatItLacks) {
  const Device toy = ToyDevice();
  EXPECT_ERROR(Embedding(RandomIds({1}, 2, 0, toy), Zeros({2, 2}, DType::kFloat32, toy)),
               "has no kernel for toy:0");
  EXPECT_ERROR(Zeros({1}, DType::kFloat16, toy), "does not support float16");
  EXPECT_ERROR(Device::Parse("toy:1"), "toy:1 is not available");
  EXPECT_ERROR(RegisterBackend("second", nullptr), "registered already");
}

}  // namespace
}  // namespace infini_train
