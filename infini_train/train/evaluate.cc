#include "infini_train/train/evaluate.h"

#include "infini_train/autograd/mode.h"
#include "infini_train/core/progress.h"
#include "infini_train/data/loader.h"
#include "infini_train/parallel/agreement.h"
#include "infini_train/parallel/model.h"

namespace infini_train::train {

Tensor SummedLoss(const models::LanguageModel& model, const data::Batch& batch, Device device) {
  const auto upload = [&](const std::vector<int64_t>& values) {
    return values.empty() ? Tensor() : Tensor::FromVector(values, {batch.rows, batch.length}, device);
  };
  return model.Loss({upload(batch.inputs), upload(batch.positions)}, upload(batch.targets), Reduction::kSum);
}

double Evaluate(const models::LanguageModel& model, const Validation& validation) {
  const auto& [dataset, batch_size, max_batches] = validation;
  INFINI_CHECK(batch_size > 0 && max_batches >= 0,
               "validation needs a positive batch size and a limit of 0 or more");
  const NoGrad no_grad;
  const Device device = model.device();
  const data::Loader loader(dataset, {.shuffle = false});
  const int64_t all = CeilDiv(dataset->size(), batch_size);
  const int64_t batches = max_batches > 0 ? std::min(all, max_batches) : all;
  const comm::ProcessGroup replicas = parallel::MeshOf(model).data;

  double loss = 0;
  int64_t tokens = 0;
  ProgressMeter meter("validating", batches, "batches");
  // Replicas take turns. One without a batch in the last turn still runs, since others may need its weights.
  for (int64_t i = replicas.rank(); i < RoundUp(batches, replicas.size()); i += replicas.size()) {
    const int64_t first = i < batches ? i * batch_size : 0;
    const data::Batch batch = loader.Load(first, std::min(batch_size, dataset->size() - first));
    const auto sum = SummedLoss(model, batch, device).Item<double>();
    if (i >= batches) break;
    loss += sum;
    tokens += batch.supervised_tokens;
    meter.Advance(std::min<int64_t>(replicas.size(), batches - i));
  }
  loss = parallel::Combine(replicas, loss);
  return loss / parallel::Combine(replicas, tokens);
}

}  // namespace infini_train::train
