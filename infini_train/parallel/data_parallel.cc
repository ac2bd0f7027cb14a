#include "infini_train/parallel/data_parallel.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <tuple>

#include "infini_train/autograd/saved.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"

namespace infini_train::parallel {
namespace {

bool IsMatrix(const Placement& placement) { return placement.whole.shape.rank() >= 2; }

// Those of this rank, by bucket, in the order of their first use.
std::vector<std::vector<Placement>> IntoBuckets(const std::vector<Placement>& placements) {
  const auto kind = [](const Placement& x) {
    return std::tuple(IsMatrix(x) ? x.units : std::vector<int>(), x.spread, x.tied, x.dtype,
                      x.whole.value.dtype(), x.whole.value.requires_grad());
  };
  std::vector<std::vector<Placement>> buckets;
  for (const Placement& placement : placements) {
    if (placement.units.empty()) continue;
    const auto alike = std::ranges::find(buckets, kind(placement), [&](const auto& x) { return kind(x[0]); });
    (alike != buckets.end() ? *alike : buckets.emplace_back()).push_back(placement);
  }
  return buckets;
}

// Ops must not keep fetched weights for backward, by when they will have been fetched again.
void RunWithWeights(std::span<Bucket* const> buckets, const std::function<void()>& pass) {
  if (buckets.empty()) return pass();
  Bucket* bucket = buckets[0];
  const Tensor& weights = bucket->Await();
  std::optional<autograd::Rebuildable> fetched;
  if (bucket->fetches()) fetched.emplace(weights, [bucket] { return bucket->Await(); });
  RunWithWeights(buckets.subspan(1), pass);
}

}  // namespace

DataParallel::DataParallel(const std::vector<Placement>& placements, const Mesh& mesh, int zero_stage)
    : mesh_(mesh) {
  if (mesh.data.size() == 1) zero_stage = 0;
  std::map<std::string, nn::Parameter> held;
  for (const std::vector<Placement>& alike : IntoBuckets(placements)) {
    Bucket& bucket =
        buckets_.emplace_back(alike, mesh, IsMatrix(alike[0]) ? zero_stage : std::min(zero_stage, 1));
    if (bucket.is_trained()) trained_.push_back(&bucket);
    std::set<int> units;
    for (const Placement& placement : alike) units.insert(placement.units.begin(), placement.units.end());
    for (const int unit : units) by_unit_[unit].push_back(&bucket);
    for (const Bucket::Member& member : bucket.members()) held.emplace(member.share.name, member.share);
  }
  for (const Placement& placement : placements) {
    const nn::Parameter& whole = placement.whole;
    shares_.push_back(held.contains(whole.name) ? held.at(whole.name) : ShareOf(whole, {whole.shape}));
  }

  constexpr int64_t kStateAlignment = 64;
  int64_t length = 0;
  for (const bool hidden : {false, true}) {
    for (const nn::Parameter& share : shares_) {
      if (!share.value.requires_grad() || share.hidden_rows.empty() == hidden) continue;
      state_offsets_[share.name] =
          std::exchange(length, length + RoundUp(share.value.numel(), kStateAlignment));
    }
    state_lengths_[hidden] = length;
  }
}

void DataParallel::Settle() {
  if (std::exchange(is_settled_, true)) return;
  for (Bucket& bucket : buckets_) {
    bucket.Settle();
    CachingAllocator::Of(device()).ReleaseCache();  // The shares' first homes.
  }
}

void DataParallel::Publish() {
  Settle();
  is_published_ = true;
  for (Bucket& bucket : buckets_) bucket.Publish(/*mirror_is_current=*/false);
}

void DataParallel::Prefetch(int unit) {
  if (!is_published_) Publish();
  for (Bucket* bucket : by_unit_[unit]) bucket->Fetch();
}

void DataParallel::Use(int unit, const std::function<void()>& pass) {
  Prefetch(unit);
  UseIfSaved(unit, [&] { RunWithWeights(by_unit_[unit], pass); });
}

void DataParallel::UseIfSaved(int unit, const std::function<void()>& pass) {
  pass();
  for (Bucket* bucket : by_unit_[unit]) bucket->Release();
}

void DataParallel::OpenGrads(int unit) {
  for (Bucket* bucket : by_unit_[unit]) {
    if (bucket->is_trained()) bucket->OpenGrads();
  }
}

void DataParallel::CloseGrads(int unit, bool is_last_micro_batch) {
  // Those of the unit before have had this one's time. Finishing them frees their memory.
  for (Bucket* bucket : trained_) {
    if (bucket->reduces_each_use()) bucket->FinishReduce();
  }
  for (Bucket* bucket : by_unit_[unit]) {
    if (!bucket->is_trained()) continue;
    if (bucket->reduces_each_use() || (is_last_micro_batch && --open_units_[bucket] == 0)) bucket->Reduce();
  }
}

void DataParallel::FinishGrads() {
  for (Bucket* bucket : trained_) {
    bucket->FinishReduce();
    bucket->SumAcrossModel();
  }
}

Tensor DataParallel::NewBuffer(bool with_hidden) const {
  return Zeros({state_lengths_[with_hidden]}, DType::kFloat32, device());
}

std::vector<nn::Parameter> DataParallel::Views(const Tensor& buffer, bool with_hidden) const {
  std::vector<nn::Parameter> views;
  for (const nn::Parameter& share : shares_) {
    if (!share.value.requires_grad() || (!with_hidden && !share.hidden_rows.empty())) continue;
    views.emplace_back(share).value =
        raw::Narrow(buffer, 0, state_offsets_.at(share.name), share.value.numel());
  }
  return views;
}

void DataParallel::ZeroGrad() {
  for (Bucket* bucket : trained_) bucket->ZeroGrad();
  open_units_.clear();
  for (const auto& [unit, buckets] : by_unit_) {
    for (const Bucket* bucket : buckets) ++open_units_[bucket];
  }
}

Tensor DataParallel::SquaredGradNorm() {
  const Tensor squares = Zeros({}, DType::kFloat32, device());
  for (const Bucket* bucket : trained_) {
    if (bucket->members()[0].share.shard->copy.index == 0) raw::AddSquares(squares, bucket->grad_slice());
  }
  mesh_.world.AllReduce(squares).Wait();
  return squares;
}

void DataParallel::Update(const std::function<void(const Stretch&)>& update) {
  for (Bucket* bucket : trained_) {
    for (const Bucket::Member& member : bucket->members()) {
      const nn::Parameter& share = member.share;
      const Shape& whole = share.shard->whole;
      update({.weight = share.value.Detach(),
              .mirror = member.In(bucket->Mirror()),
              .grad = member.In(bucket->grad_slice()),
              .offset = state_offsets_.at(share.name),
              .decays = whole.rank() >= 2,
              .hidden = {.rows = share.hidden_rows, .columns = whole[-1]},
              .shard = &*share.shard,
              .assemble = [&](const Tensor& values) { return bucket->Assemble(member, values); }});
    }
    bucket->Publish(/*mirror_is_current=*/true);
  }
}

}  // namespace infini_train::parallel
