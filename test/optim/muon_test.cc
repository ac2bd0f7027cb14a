#include "infini_train/optim/muon.h"

#include <numeric>

#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/raw.h"
#include "test/support/errors.h"
#include "test/support/tensors.h"
#include "test/support/tiny_model.h"

namespace infini_train {
namespace {

RUN_ON_EACH_DEVICE(MuonTest);

constexpr optim::OptimizerOptions kMuonOptions{
    .learning_rate = 0.02, .weight_decay = 0.5, .max_grad_norm = 300};

// The published algorithm, for one float64 matrix.
struct ReferenceMuon {
  void Step(const Tensor& grad) {
    momentum = momentum * 0.95 + grad;
    Tensor x = grad + momentum * 0.95;
    x = x / Sqrt(Sum(x * x));
    for (int step = 0; step < 5; ++step) {
      const Tensor gram = Matmul(x, raw::Transpose(x));
      x = x * 3.4445 + Matmul(gram * -4.7750 + Matmul(gram, gram) * 2.0315, x);
    }
    const double rate = kMuonOptions.learning_rate;
    weight = weight * (1 - rate * kMuonOptions.weight_decay) -
             x * (rate * 0.2 * std::sqrt(std::max(x.size(0), x.size(1))));
  }

  Tensor weight;
  Tensor momentum = weight * 0;
};

Tensor MuonTestValues(const Shape& shape, std::string_view name, int step) {
  return Normal(shape, RandomKey(step).Fold(name), 0.5 + step);
}

// Gives each parameter its gradient for this step, times `factor`.
void GiveMuonGrads(const std::vector<nn::Parameter>& parameters, int step, float factor = 1) {
  for (const nn::Parameter& p : parameters) {
    p.value.ZeroGrad();
    Backward(Sum(p.value * To(MuonTestValues(p.value.shape(), p.name, step) * factor, p.value.device())));
  }
}

struct MuonModelRun {
  explicit MuonModelRun(Device device) : model(OddModel(device)) {}

  void Step(int step, float factor = 1) {
    GiveMuonGrads(model->Parameters(), step, factor);
    optimizer.Step();
  }
  std::map<std::string, std::vector<float>> Values() const {
    std::map<std::string, std::vector<float>> values;
    for (const nn::StateDict& state : {model->State(), optimizer.State()}) {
      for (const auto& [name, tensor] : state) values[name] = tensor.ToVector();
    }
    return values;
  }

  std::unique_ptr<models::Transformer> model;
  optim::Muon optimizer{model->Parameters(), kMuonOptions};
};

TEST_P(MuonTest, FollowsFloat64NewtonSchulz) {
  // Wide, tall, square and packed, with equal shapes apart from each other.
  const std::vector<std::pair<std::vector<int64_t>, int64_t>> layouts = {
      {{24}, 70}, {{70}, 24},         {{24}, 70},         {{64}, 64}, {{70}, 24},
      {{24}, 70}, {{45, 17, 17}, 31}, {{45, 17, 17}, 31}, {{1}, 9},   {{9}, 1}};
  // All of a shape at once, two of the wide ones at a time, and one by one.
  for (const int64_t scratch_bytes : {1 << 20, 20000, 0}) {
    std::vector<nn::Parameter> parameters;
    for (const auto& [rows, columns] : layouts) {
      const std::string name = std::to_string(parameters.size());
      const Tensor start = MuonTestValues({std::reduce(rows.begin(), rows.end()), columns}, name, 0);
      parameters.push_back(
          {.name = name, .value = To(start, device()).set_requires_grad(), .hidden_rows = rows});
    }
    optim::Muon optimizer(parameters, kMuonOptions, scratch_bytes);
    std::vector<double> clips;
    for (int step = 1; step <= 4; ++step) {
      GiveMuonGrads(parameters, step);
      optimizer.Step();
      clips.push_back(std::min(1.0, kMuonOptions.max_grad_norm / optimizer.ReadStep().grad_norm));
    }
    EXPECT_THAT(clips, testing::ElementsAre(1, testing::_, testing::Lt(1), testing::Lt(1)));

    for (const nn::Parameter& p : parameters) {
      int64_t first = 0;
      for (const int64_t rows : p.hidden_rows) {
        const auto part = [&](const Tensor& x) {
          return raw::Clone(raw::Narrow(x, 0, first, rows), DType::kFloat64, Device::Cpu());
        };
        const Tensor start = part(MuonTestValues(p.shape, p.name, 0));
        ReferenceMuon reference{start};
        for (int step = 1; step <= 4; ++step)
          reference.Step(part(MuonTestValues(p.shape, p.name, step)) * clips[step - 1]);
        // A lone singular value has no others to average its rounding with.
        EXPECT_LT(RelativeError(part(p.value) - start, reference.weight - start),
                  p.shape.numel() > 9 ? 0.025 : 0.08)
            << p.name;
        EXPECT_LT(RelativeError(part(optimizer.State().at(p.name + ".exp_avg")), reference.momentum * 0.05),
                  1e-6);
        first += rows;
      }
    }
  }
}

TEST_P(MuonTest, EmbeddingsTheHeadAndVectorsGetAdamW) {
  models::TransformerConfig config = OddConfig();
  config.tied_head = false;
  const auto ours = OddModel(device(), config);
  const auto theirs = OddModel(device(), config);
  optim::Muon muon(ours->Parameters(), {.weight_decay = 0.5});
  optim::AdamW adamw(theirs->Parameters(), {.weight_decay = 0.5});
  for (int step = 1; step <= 2; ++step) {
    for (const auto* model : {ours.get(), theirs.get()}) GiveMuonGrads(model->Parameters(), step);
    muon.Step();
    adamw.Step();
  }
  for (const auto& [name, value] : ours->State()) {
    const bool hidden = name.starts_with("blocks.") && value.rank() == 2;
    EXPECT_EQ(value.ToVector() != theirs->State().at(name).ToVector(), hidden) << name;
    EXPECT_EQ(muon.State().at(name + ".exp_avg").shape(), value.shape());
    EXPECT_EQ(muon.State().contains(name + ".exp_avg_sq"), !hidden) << name;
  }
}

TEST_P(MuonTest, NonFiniteStepsChangeNothing) {
  MuonModelRun run(device());
  run.Step(1);
  const auto before = run.Values();
  for (const float factor : {NAN, INFINITY}) {
    run.Step(2, factor);
    EXPECT_EQ(run.optimizer.ReadStep().skipped, 1);
    EXPECT_EQ(run.Values(), before);
  }
}

TEST_P(MuonTest, ResumesToTheBit) {
  MuonModelRun whole(device()), resumed(device());
  whole.Step(1);
  resumed.model->LoadState(whole.model->State());
  nn::CopyState(resumed.optimizer.State(), whole.optimizer.State());
  for (MuonModelRun* run : {&whole, &resumed}) run->Step(2);
  EXPECT_EQ(resumed.Values(), whole.Values());
}

TEST_P(MuonTest, AZeroGradientOnlyDecaysAndAMissingOneDoesNothing) {
  std::vector<nn::Parameter> parameters;
  for (const char* name : {"first", "idle", "last"})
    parameters.push_back({name, Ones({3, 5}, DType::kFloat32, device()).set_requires_grad()});
  optim::Muon optimizer(parameters, {.learning_rate = 0.25, .weight_decay = 1});
  GiveMuonGrads({parameters[0], parameters[2]}, 1, 0);
  optimizer.Step();
  for (const nn::Parameter& p : parameters)
    EXPECT_THAT(p.value.ToVector(), testing::Each(p.name == "idle" ? 1 : 0.75));
}

TEST_P(MuonTest, StepsReplayAsAGraphAndWriteTheMirror) {
  MuonModelRun run(device());
  const Tensor weight = run.model->State().at("blocks.1.mlp.up.weight");
  const Tensor mirror = raw::CastWeight(run.model->Parameters()[0].value, DType::kBFloat16);
  GiveMuonGrads(run.model->Parameters(), 1);
  RepeatedWork step(device(), [&] { run.optimizer.Step(); });
  for (int i = 0; i < 3; ++i) step.Run();
  EXPECT_EQ(step.has_graph(), device() != Device::Cpu());
  EXPECT_EQ(raw::CastWeight(weight, DType::kBFloat16).storage(), mirror.storage());
  EXPECT_EQ(raw::MirrorOf(weight).ToVector(), raw::Cast(weight, DType::kBFloat16).ToVector());
}

TEST(Muon, RefusesBadSettings) {
  nn::Parameter p{"p", Ones({4, 2}).set_requires_grad()};
  EXPECT_ERROR(optim::Muon({p}, {.muon_momentum = 1}), "Muon's momentum");
  p.hidden_rows = {1, 2};
  EXPECT_ERROR(optim::Muon({p}), "does not divide into matrices of 1, 2 rows");
}

}  // namespace
}  // namespace infini_train
