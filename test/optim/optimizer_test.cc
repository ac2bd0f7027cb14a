#include "infini_train/optim/optimizer.h"

#include "infini_train/kernels/raw.h"
#include "infini_train/optim/schedule.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"

namespace infini_train {
namespace {

using testing::ElementsAre;

RUN_ON_EACH_DEVICE(OptimizerTest);

nn::Parameter NewParameter(const char* name, const Tensor& value) {
  return {name, value.set_requires_grad()};
}

// PyTorch's documented algorithms, for one float64 tensor.
struct ReferenceOptimizer {
  void Step(const std::string& kind, const optim::OptimizerOptions& o, Tensor grad) {
    const double decay = weight.rank() >= 2 ? o.weight_decay : 0;
    ++steps;
    if (kind == "adamw") {
      weight = weight * (1 - o.learning_rate * decay);
    } else {
      grad = grad + weight * decay;
    }
    if (kind == "sgd") {
      mean = mean * o.momentum + grad;
      weight = weight - mean * o.learning_rate;
      return;
    }
    mean = mean * o.beta1 + grad * (1 - o.beta1);
    square = square * o.beta2 + grad * grad * (1 - o.beta2);
    weight = weight - o.learning_rate * mean / (1 - std::pow(o.beta1, steps)) /
                          (Sqrt(square / (1 - std::pow(o.beta2, steps))) + o.epsilon);
  }

  Tensor weight;
  Tensor mean = weight * 0;
  Tensor square = weight * 0;
  int steps = 0;
};

TEST_P(OptimizerTest, FollowsTheFloat64Algorithms) {
  const optim::OptimizerOptions options{
      .learning_rate = 0.05, .momentum = 0.8, .weight_decay = 0.3, .max_grad_norm = 40};
  for (const std::string kind : {"sgd", "adam", "adamw"}) {
    std::vector<nn::Parameter> parameters;
    std::vector<ReferenceOptimizer> references;
    for (const Shape& shape : {Shape{13}, Shape{7, 41}}) {
      const Tensor start = Normal(shape, RandomKey(shape.rank()));
      references.push_back({To(start, DType::kFloat64)});
      parameters.push_back(NewParameter("p", To(start, device())));
    }
    const auto optimizer = optim::MakeOptimizer(kind, parameters, options);

    for (int step = 1; step <= 6; ++step) {
      // The norm passes the clip at the third step.
      const auto grad_of = [&](int i) {
        return Normal(parameters[i].shape, RandomKey(10 * step + i), step, DType::kFloat64);
      };
      const double norm =
          std::sqrt((Sum(grad_of(0) * grad_of(0)) + Sum(grad_of(1) * grad_of(1))).Item<double>());
      optimizer->ZeroGrad();
      for (int i : {0, 1}) {
        Backward(Sum(parameters[i].value * To(To(grad_of(i), DType::kFloat32), device())));
        references[i].Step(kind, options, grad_of(i) * std::min(1.0, 40 / norm));
      }
      optimizer->Step();
      EXPECT_NEAR(optimizer->ReadStep().grad_norm, norm, 1e-4);
    }
    for (int i : {0, 1}) EXPECT_LT(RelativeError(parameters[i].value, references[i].weight), 1e-6) << kind;
  }
}

TEST_P(OptimizerTest, LeavesParametersWithoutAGradientAlone) {
  const nn::Parameter used = NewParameter("used", Ones({1, 1}, DType::kFloat32, device()));
  const nn::Parameter idle = NewParameter("idle", Ones({1, 1}, DType::kFloat32, device()));
  optim::Sgd optimizer({used, idle}, {.learning_rate = 0.25, .weight_decay = 1});
  Backward(used.value + idle.value);
  optimizer.ZeroGrad();
  Backward(used.value * 2);
  optimizer.Step();
  EXPECT_EQ(used.value.Item(), 0.25);
  EXPECT_EQ(idle.value.Item(), 1);
}

TEST_P(OptimizerTest, NonFiniteStepsChangeNothing) {
  const nn::Parameter p = NewParameter("p", Floats({1, 2}, device()));
  optim::AdamW optimizer({p}, {.learning_rate = 0.5});
  const auto step = [&](float grad, float loss) {
    optimizer.ZeroGrad();
    Backward(Sum(p.value * Floats({1, grad}, device())));
    optimizer.Step(Floats({loss}, device()));
    return optimizer.ReadStep().skipped;
  };
  EXPECT_EQ(step(NAN, 1), 1);
  EXPECT_EQ(step(INFINITY, 1), 1);
  EXPECT_EQ(step(1, NAN), 1);
  EXPECT_THAT(p.value.ToVector(), ElementsAre(1, 2));
  EXPECT_EQ(step(1, 1), 0);
  EXPECT_THAT(p.value.ToVector(), ElementsAre(testing::FloatNear(0.5, 1e-6), testing::FloatNear(1.5, 1e-6)));
}

TEST_P(OptimizerTest, LossScaleHalvesOnOverflowAndGrowsBack) {
  const nn::Parameter p = NewParameter("p", Floats({0}, device()));
  optim::Sgd optimizer({p}, {.learning_rate = 1, .dynamic_loss_scale = true});
  const auto step = [&] {
    optimizer.ZeroGrad();
    Backward(optimizer.ScaleLoss(To(To(p.value, DType::kFloat16) * 2, DType::kFloat32)));
    optimizer.Step();
    return optimizer.ReadStep().loss_scale;
  };
  EXPECT_EQ(step(), 32768);  // A gradient of twice the scale overflows float16 until the scale is 16384.
  EXPECT_EQ(step(), 16384);
  EXPECT_EQ(p.value.Item(), 0);
  for (int i = 1; i < 2000; ++i) ASSERT_EQ(step(), 16384);
  EXPECT_EQ(step(), 32768);
  EXPECT_EQ(p.value.Item(), -4000);
}

TEST_P(OptimizerTest, WritesTheMirrorSoThatAutocastNeverRecasts) {
  const nn::Parameter p = NewParameter("p", Ones({1, 1}, DType::kFloat32, device()));
  optim::Sgd optimizer({p}, {.learning_rate = 0x1p-12});
  const Autocast autocast(DType::kBFloat16);
  const auto forward = [&] { return Linear(Ones({1}, DType::kFloat32, device()), p.value); };
  forward();
  const auto mirror = raw::MirrorOf(p.value).storage();
  // Each update is far below bfloat16's resolution at 1, so only a float32 master can add them up.
  for (int i = 0; i < 64; ++i) {
    optimizer.ZeroGrad();
    Backward(forward());
    optimizer.Step();
  }
  EXPECT_EQ(forward().Item(), 1 - 0x1p-6);
  EXPECT_EQ(raw::MirrorOf(p.value).storage(), mirror);
}

TEST(Optimizer, RefusesParametersThatItCannotUpdate) {
  const nn::Parameter p = NewParameter("p", Ones({2}));
  EXPECT_ERROR(optim::Sgd({NewParameter("half", Ones({2}, DType::kBFloat16))}),
               "'half' must be a float32 leaf");
  EXPECT_ERROR(optim::Adam({p}, {.beta2 = 1}), "beta2");
  optim::Sgd first({p});
  const optim::Sgd second({p});
  Backward(Sum(p.value));
  EXPECT_ERROR(first.Step(), "'p' was moved");
}

TEST(Schedule, WarmsUpAndEndsAtTheFinalFraction) {
  const auto curve = [](const char* name, int64_t warmup) {
    std::vector<double> values;
    for (int step = 1; step <= 10; ++step)
      values.push_back(optim::Schedule{optim::ParseScheduleKind(name), warmup, 0.2}.At(step, 10));
    return values;
  };
  const auto near = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-9), expected);
  };
  EXPECT_THAT(curve("constant", 4), near({0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 1, 1}));
  EXPECT_THAT(curve("linear", 2), near({0.5, 1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2}));
  EXPECT_THAT(curve("cosine", 7), near({1 / 7., 2 / 7., 3 / 7., 4 / 7., 5 / 7., 6 / 7., 1, 0.8, 0.4, 0.2}));
  EXPECT_THAT(curve("wsd", 0), near({1, 1, 1, 1, 1, 1, 1, 1, 0.6, 0.2}));
}

}  // namespace
}  // namespace infini_train
