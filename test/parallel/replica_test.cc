#include "infini_train/parallel/replica.h"

#include <gtest/gtest.h>

#include "infini_train/autograd/engine.h"
#include "infini_train/comm/world.h"
#include "infini_train/nn/layers.h"
#include "infini_train/ops/ops.h"
#include "infini_train/optim/optimizer.h"
#include "test/support/tensors.h"

namespace infini_train::parallel {
namespace {

// Batch 1 takes a layer that the others leave out.
class Detour : public nn::Module {
 public:
  Tensor Loss(int batch) const {
    Tensor x = Tanh(first_(Normal({4, 5}, RandomKey(batch))));
    if (batch == 1) x = rare_(x);
    return Sum(Tanh(last_(x)));
  }

 private:
  nn::Child<nn::Linear> first_ = AddChild<nn::Linear>("first", 5, 7);
  nn::Child<nn::Linear> rare_ = AddChild<nn::Linear>("rare", 7, 7);
  nn::Child<nn::Linear> last_ = AddChild<nn::Linear>("last", 7, 3);
};

TEST(Replica, TakesTheStepsOfOneRankOnAllBatches) {
  Detour serial;
  serial.Initialize({}, 0);
  optim::Sgd reference(serial.Parameters(), {.learning_rate = 0.1});
  for (int step = 0; step < 2; ++step) {
    reference.ZeroGrad();
    for (int batch = 0; batch < 6; ++batch) Backward(serial.Loss(batch) / 3);
    reference.Step();
  }

  for (const int64_t bucket_bytes : {int64_t{1}, Replica::kDefaultBucketBytes}) {
    comm::RunRanks({.device = "cpu", .threads = 3}, [&](const comm::ProcessGroup& world) {
      Detour model;
      model.Initialize({}, world.rank());
      optim::Sgd optimizer(model.Parameters(), {.learning_rate = 0.1});
      const Replica replica(model, world, bucket_bytes);
      for (int step = 0; step < 2; ++step) {
        optimizer.ZeroGrad();
        Backward(model.Loss(3 + world.rank()));
        replica.Backward(model.Loss(world.rank()));
        optimizer.Step();
      }
      for (const auto& [name, weight] : model.State())
        EXPECT_LT(RelativeError(weight, serial.State().at(name)), 1e-5) << name;
    });
  }
}

}  // namespace
}  // namespace infini_train::parallel
