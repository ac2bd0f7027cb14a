// Trains a classifier on MNIST, or on any data set in its format.

#include <chrono>
#include <cmath>

#include <gflags/gflags.h>

#include "example/mnist/files.h"
#include "infini_train/data/data_loader.h"
#include "infini_train/nn/containers.h"
#include "infini_train/nn/image_layers.h"
#include "infini_train/nn/layers.h"
#include "infini_train/ops/ops.h"
#include "infini_train/optim/optimizer.h"
#include "infini_train/optim/schedule.h"
#include "tools/common/program.h"

DEFINE_string(dataset, "", "The folder of the four IDX files, plain or gzipped");
DEFINE_string(model, "mlp", "mlp, or cnn: two convolutions, each with pooling");
DEFINE_int32(bs, 64, "Images in a batch");
DEFINE_int32(num_epoch, 1, "Passes over the training images");
DEFINE_double(lr, 0.01, "Adam's peak learning rate, which falls to 0 over the run");
DEFINE_string(device, "auto", "cpu, cuda, cuda:N, or auto for a GPU if there is one");
DEFINE_uint64(seed, 0, "Decides the starting weights and the order of the images");

namespace infini_train::mnist {
namespace {

void Build(nn::Sequential& model) {
  int64_t features = kSide * kSide;
  if (FLAGS_model == "cnn") {
    const Conv2dOptions same = {.padding = 1};
    // Pooling before Relu gives the same result as after it, from a quarter of the values.
    model.Add<nn::Conv2d>(1, 16, 3, same).Add<nn::MaxPool2d>(2).Add(Relu);
    model.Add<nn::Conv2d>(16, 32, 3, same).Add<nn::MaxPool2d>(2).Add(Relu);
    features = 32 * (kSide / 4) * (kSide / 4);
  } else {
    INFINI_CHECK(FLAGS_model == "mlp", "--model must be mlp or cnn, not '{}'", FLAGS_model);
  }
  model.Add<nn::Flatten>().Add<nn::Linear>(features, 128).Add(Relu).Add<nn::Linear>(128, kClasses);
}

Tensor Logits(const nn::Sequential& model, const Tensor& pixels) {
  return model.Forward(Affine(pixels, 1 / 127.5, -1));  // From -1 to 1
}

void Train(const nn::Sequential& model, const data::DataLoader& loader) {
  optim::Adam optimizer(model.Parameters());
  const int64_t steps = FLAGS_num_epoch * loader.size();
  const optim::Schedule schedule = {optim::ScheduleKind::kLinear, steps / 10, 0};
  int64_t step = 0;
  for (int epoch = 0; epoch < FLAGS_num_epoch; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const Tensor total = Zeros({}, DType::kFloat32, model.device());
    for (const data::Sample& batch : loader.Epoch(epoch)) {
      optimizer.SetLearningRate(FLAGS_lr * schedule.At(++step, steps + 1));
      optimizer.ZeroGrad();
      const Tensor loss = CrossEntropy(Logits(model, batch[0]), batch[1]);
      Backward(loss);
      optimizer.Step(loss);
      AddInto(total, loss.Detach());
    }
    const double loss = total.Item() / loader.size();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    INFINI_CHECK(std::isfinite(loss), "the loss is not finite in epoch {}; lower --lr", epoch + 1);
    fmt::print("epoch {}/{} | train loss {:.4f} | {:.3f} s\n", epoch + 1, FLAGS_num_epoch, loss,
               time.count());
    std::fflush(stdout);
  }
}

int64_t CountRight(const nn::Sequential& model, const data::DataLoader& loader) {
  const NoGrad no_grad;
  int64_t right = 0;
  for (const data::Sample& batch : loader.Epoch())
    right += Sum(Argmax(Logits(model, batch[0]), 1) == batch[1]).Item<int64_t>();
  return right;
}

void Run() {
  INFINI_CHECK(!FLAGS_dataset.empty(), "--dataset is needed, such as /usr/share/datasets/fashion-mnist");
  INFINI_CHECK(FLAGS_bs > 0 && FLAGS_num_epoch >= 0 && FLAGS_lr >= 0,
               "--bs must be positive, and --num_epoch and --lr at least 0");
  const Device device = Device::Parse(FLAGS_device);
  nn::Sequential model;
  Build(model);
  model.Initialize(device, FLAGS_seed);
  const auto train = ReadSplit(FLAGS_dataset, "train");
  const auto test = ReadSplit(FLAGS_dataset, "t10k");

  // Picking images that are in memory takes less time than handing them over from a worker would.
  Train(
      model,
      {train, {.batch_size = FLAGS_bs, .shuffle = true, .seed = FLAGS_seed, .workers = 0, .device = device}});
  const int64_t right = CountRight(model, {test, {.batch_size = 250, .workers = 0, .device = device}});
  fmt::print("test accuracy {:.4f}\n", static_cast<double>(right) / test->size());
}

}  // namespace
}  // namespace infini_train::mnist

int main(int argc, char** argv) {
  return infini_train::RunProgram(argc, argv, "Trains a classifier on MNIST or Fashion-MNIST.", "mnist/",
                                  infini_train::mnist::Run);
}
