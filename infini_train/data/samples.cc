#include "infini_train/data/samples.h"

#include "infini_train/ops/index.h"
#include "infini_train/ops/shape.h"

namespace infini_train::data {

Sample SampleDataset::GetBatch(std::span<const int64_t> indices) const {
  std::vector<std::vector<Tensor>> parts;
  for (int64_t index : indices) {
    const Sample sample = Get(index);
    if (parts.empty()) parts.resize(sample.size());
    INFINI_CHECK(sample.size() == parts.size(), "example {} has {} parts, where others have {}", index,
                 sample.size(), parts.size());
    for (size_t i = 0; i < sample.size(); ++i) parts[i].push_back(sample[i]);
  }
  Sample batch;
  for (const std::vector<Tensor>& part : parts) batch.push_back(Stack(part));
  return batch;
}

TensorDataset::TensorDataset(Sample tensors) : tensors_(std::move(tensors)) {
  INFINI_CHECK(!tensors_.empty(), "a TensorDataset needs a tensor");
  for (const Tensor& tensor : tensors_) {
    INFINI_CHECK(tensor.size(0) == tensors_[0].size(0),
                 "tensors of shapes {} and {} hold different numbers of examples", tensors_[0].shape(),
                 tensor.shape());
  }
}

Sample TensorDataset::Get(int64_t index) const {
  Sample sample;
  for (const Tensor& tensor : tensors_) sample.push_back(Select(tensor, 0, index));
  return sample;
}

Sample TensorDataset::GetBatch(std::span<const int64_t> indices) const {
  Sample batch;
  for (const Tensor& tensor : tensors_) {
    const Tensor index =
        Tensor::FromHost(indices.data(), {std::ssize(indices)}, DType::kInt64, tensor.device());
    batch.push_back(IndexSelect(tensor, 0, index));
  }
  return batch;
}

}  // namespace infini_train::data
