#include "infini_train/parallel/replica.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "infini_train/autograd/engine.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::parallel {

Replica::Replica(const nn::Module& model, comm::ProcessGroup ranks, int64_t bucket_bytes)
    : ranks_(std::move(ranks)) {
  const std::vector<nn::Parameter> parameters = model.Parameters();
  std::map<int64_t, size_t> by_offset;
  std::shared_ptr<Storage> storage;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& value = parameters[i].value;
    ranks_.Broadcast(value, 0).Wait();
    if (!value.requires_grad()) continue;
    const Tensor& grad = value.autograd()->grad_buffer;
    INFINI_CHECK(grad.defined() && (!storage || grad.storage() == storage),
                 "[replica] '{}' is not with the other parameters in one optimizer; make that first",
                 parameters[i].name);
    storage = grad.storage();
    by_offset[grad.offset()] = i;
  }

  // Backward finishes a bucket with the parameter that was made first.
  std::map<size_t, GradBucket, std::greater<>> by_first;
  for (auto next = by_offset.begin(); next != by_offset.end();) {
    const auto [start, first] = *next;
    GradBucket& bucket = by_first[first];
    for (size_t last = first; next != by_offset.end() && next->second >= last; last = next++->second) {
      if (bucket.grads.defined() && bucket.grads.bytes() >= bucket_bytes) break;
      const Tensor& value = bucket.parameters.emplace_back(parameters[next->second].value);
      bucket.grads = Tensor(storage, DType::kFloat32, {next->first + value.numel() - start}, {1}, start);
    }
  }
  for (auto& [first, bucket] : by_first) buckets_.push_back(std::move(bucket));
}

void Replica::Backward(const Tensor& loss) const {
  // Buckets start in one order on all ranks, whichever parameters each has used.
  std::vector<size_t> finished(buckets_.size());
  std::vector<comm::Work> sums;
  const auto start_next = [&] {
    const GradBucket& bucket = buckets_[sums.size()];
    for (const Tensor& parameter : bucket.parameters) {
      AutogradState& state = *parameter.autograd();
      raw::Accumulator({state.grad_buffer, std::exchange(state.has_grad, true)});
    }
    sums.push_back(ranks_.AllReduce(bucket.grads));
  };

  const auto unhook = [](const Replica* replica) {
    for (const GradBucket& bucket : replica->buckets_) {
      for (const Tensor& parameter : bucket.parameters) parameter.autograd()->on_grad_ready = nullptr;
    }
  };
  const std::unique_ptr<const Replica, decltype(unhook)> hooked(this, unhook);
  for (size_t i = 0; i < buckets_.size(); ++i) {
    for (const Tensor& parameter : buckets_[i].parameters) {
      parameter.autograd()->on_grad_ready = [&, i] {
        ++finished[i];
        while (sums.size() < buckets_.size() &&
               finished[sums.size()] == buckets_[sums.size()].parameters.size())
          start_next();
      };
    }
  }
  infini_train::Backward(loss);
  while (sums.size() < buckets_.size()) start_next();

  for (size_t i = 0; i < buckets_.size(); ++i) {
    sums[i].Wait();
    raw::MapInto(kernels::Affine{.scale = 1.0 / ranks_.size()}, {buckets_[i].grads, buckets_[i].grads});
  }
}

}  // namespace infini_train::parallel
