#include "infini_train/kernels/sample.h"

#include <algorithm>
#include <vector>

#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"

namespace infini_train::kernels::cpu {
namespace {

// -1 if the scores are not finite.
int64_t DrawToken(const std::vector<float>& scores, const SamplingRule rule, float uniform) {
  const int64_t count = std::ssize(scores);
  float best = -INFINITY;
#pragma omp simd reduction(max : best)
  for (int64_t i = 0; i < count; ++i) best = std::max(best, std::isnan(scores[i]) ? INFINITY : scores[i]);
  if (!std::isfinite(best)) return -1;
  if (rule.temperature == 0) return std::ranges::find(scores, best) - scores.begin();

  std::vector<float> weights(count);
  for (int64_t i = 0; i < count; ++i) weights[i] = rule.Weight(scores[i], best);
  const auto number = [&](float floor) {
    return SumOf<float>(count, [&](int64_t i) { return scores[i] >= floor ? 1.0F : 0; });
  };
  const auto mass = [&](float floor) {
    return SumOf<float>(count, [&](int64_t i) { return weights[i] * (scores[i] >= floor ? 1.0F : 0); });
  };
  const float floor = rule.Floor(best, number, mass);

  double target = uniform * mass(floor);
  int64_t token = 0;
  for (int64_t i = 0; i < count && target >= 0; ++i) {
    if (scores[i] >= floor && weights[i] > 0) token = i, target -= weights[i];
  }
  return token;
}

void Sample(const SampleArgs& args) {
  const int64_t vocabulary = args.logits.size(1);
  const Operand logits = Operand::Input(args.logits);
  auto *ids = args.ids.mutable_data<int64_t>(), *positions = args.positions.mutable_data<int64_t>();
  auto* states = static_cast<DrawState*>(args.states.mutable_data());
  auto* seen = static_cast<bool*>(Operand::Output(args.seen).data);
  ParallelFor(args.logits.size(0), 1, [&](int64_t row, int64_t /*end*/) {
    std::vector<float> scores(vocabulary);
    const float* loaded = Load(logits + row * args.logits.stride(0), vocabulary, scores.data());
    for (int64_t i = 0; i < vocabulary; ++i)
      scores[i] = seen != nullptr && seen[row * vocabulary + i] ? args.rule.Penalized(loaded[i]) : loaded[i];
    const int64_t token = DrawToken(scores, args.rule, states[row].Uniform());
    states[row].Add(token);
    ids[row] = std::max<int64_t>(token, 0);
    ++positions[row];
    if (seen != nullptr) seen[row * vocabulary + ids[row]] = true;
  });
}

}  // namespace

void RegisterSample() { sample.Register(DeviceType::kCpu, Sample); }

}  // namespace infini_train::kernels::cpu
