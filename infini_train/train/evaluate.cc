#include "infini_train/train/evaluate.h"

#include "infini_train/autograd/mode.h"
#include "infini_train/data/loader.h"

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

  double loss = 0;
  int64_t tokens = 0;
  for (int64_t i = 0; i < (max_batches > 0 ? std::min(all, max_batches) : all); ++i) {
    const data::Batch batch =
        loader.Load(i * batch_size, std::min(batch_size, dataset->size() - i * batch_size));
    loss += SummedLoss(model, batch, device).Item<double>();
    tokens += batch.supervised_tokens;
  }
  return loss / tokens;
}

}  // namespace infini_train::train
