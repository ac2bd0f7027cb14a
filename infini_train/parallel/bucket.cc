#include "infini_train/parallel/bucket.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "infini_train/autograd/float8_scaling.h"
#include "infini_train/autograd/mode.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"

namespace infini_train::parallel {
namespace {

// Keeps every parameter and slice on a 256-byte boundary. The gaps stay zero.
constexpr int64_t kBucketAlignment = 128;

nn::Copy AlsoAcross(nn::Copy copy, const comm::ProcessGroup& group) {
  return {copy.index * group.size() + group.rank(), copy.count * group.size()};
}

}  // namespace

Tensor Bucket::Member::In(const Tensor& slice) const {
  return slice.defined() ? raw::Narrow(slice, 0, share_offset, share.value.numel()) : slice;
}

Bucket::Bucket(const std::vector<Placement>& placements, const Mesh& mesh, int zero_stage)
    : mesh_(mesh),
      spread_(placements[0].spread),
      is_tied_(placements[0].tied),
      dtype_(placements[0].dtype),
      is_trained_(placements[0].whole.value.requires_grad()),
      fetches_(zero_stage == 3),
      reduces_each_use_(zero_stage >= 2),
      owners_(zero_stage >= (is_trained_ ? 1 : 3) ? mesh.data : comm::ProcessGroup(mesh.world.device())) {
  for (const Placement& placement : placements) {
    members_.push_back({.local = placement.local, .offset = length_, .share = placement.whole});
    length_ += RoundUp(placement.local.numel(), kBucketAlignment);
  }
  length_ = RoundUp(length_, kBucketAlignment * owners_.size());

  nn::Copy copy;
  if (owners_.size() == 1) copy = AlsoAcross(copy, mesh.data);
  if (spread_ != Spread::kCut) copy = AlsoAcross(copy, mesh.tensor);
  if (is_tied_) copy = AlsoAcross(copy, mesh.ends);
  const int64_t slice_length = length_ / owners_.size();
  for (size_t i = 0; i < members_.size(); ++i) {
    Member& member = members_[i];
    const int64_t first = slice_length * owners_.rank() - member.offset;
    const nn::Shard local{placements[i].whole.shape, placements[i].boxes, copy};
    member.share = ShareOf(placements[i].whole, local.Slice(first, first + slice_length));
    member.share_offset = std::clamp<int64_t>(-first, 0, slice_length);
  }
}

Tensor Bucket::Slice(const Tensor& whole) const {
  const int64_t length = length_ / owners_.size();
  return raw::Narrow(whole, 0, length * owners_.rank(), length);
}

Tensor Bucket::ViewFor(const Member& member, const Tensor& whole) const {
  return whole.Alias(member.local.shape(), ContiguousStrides(member.local.shape()), member.offset);
}

void Bucket::BindWeights(const Tensor& weights) {
  weights_ = weights;
  for (const Member& member : members_)
    member.local.SetData(weights.defined() ? ViewFor(member, weights)
                                           : raw::Expand(absent_, member.local.shape()));
}

void Bucket::Settle() {
  const Device device = mesh_.world.device();
  const DType master_dtype = members_[0].share.value.dtype();
  if (fetches_) absent_ = Full({}, NAN, dtype_, device);
  BindWeights(fetches_ ? Tensor() : Zeros({length_}, dtype_, device));
  master_ = !fetches_ && dtype_ == master_dtype ? Slice(weights_)
                                                : Zeros({length_ / owners_.size()}, master_dtype, device);
  for (const Member& member : members_) {
    CheckSameDevice("parallel", {master_, member.share.value});
    raw::Copy(member.In(master_), member.share.value);
    member.share.value.SetData(member.In(master_));
  }
}

Tensor Bucket::Mirror() const { return fetches_ || dtype_ == master_.dtype() ? Tensor() : Slice(weights_); }

void Bucket::Publish(bool mirror_is_current) {
  if (fetches_) return;
  gathering_.Wait();
  if (const Tensor mirror = Mirror(); mirror.defined() && !mirror_is_current) raw::Copy(mirror, master_);
  if (owners_.size() > 1) gathering_ = owners_.AllGather(weights_, Slice(weights_));
}

void Bucket::Fetch() {
  if (weights_.defined()) return;
  BindWeights(Tensor::Empty({length_}, dtype_, master_.device()));
  raw::Copy(Slice(weights_), master_);
  gathering_ = owners_.AllGather(weights_, Slice(weights_));
}

const Tensor& Bucket::Await() {
  Fetch();
  std::exchange(gathering_, {}).Wait();
  return weights_;
}

void Bucket::Release() {
  if (!fetches_) return;
  BindWeights({});
  if (Float8Scaling* float8 = autograd::current_mode.float8) {
    for (const Member& member : members_) float8->Release(member.local);
  }
}

void Bucket::ZeroGrad() {
  has_grad_slice_ = false;
  for (const Member& member : members_) member.local.ZeroGrad();
}

void Bucket::OpenGrads() {
  if (grads_.defined()) return;
  grads_ = Zeros({length_}, DType::kFloat32, master_.device());
  for (const Member& member : members_) {
    member.local.autograd()->grad_buffer = ViewFor(member, grads_);
    member.local.ZeroGrad();
  }
  if (!grad_slice_.defined())
    grad_slice_ = reduces_each_use_ ? master_.NewEmpty(master_.shape()) : Slice(grads_);
}

void Bucket::Reduce() {
  FinishReduce();
  for (const Member& member : members_) {
    if (reduces_each_use_) {
      member.local.autograd()->grad_buffer = {};
    } else if (!member.local.grad().defined()) {
      raw::Fill(ViewFor(member, grads_), 0);  // It holds those of the step before.
    }
  }
  reducing_ =
      owners_.size() > 1 ? owners_.ReduceScatter(Slice(grads_), grads_) : mesh_.data.AllReduce(grads_);
  if (reduces_each_use_) reducing_grads_ = std::exchange(grads_, {});
}

void Bucket::FinishReduce() {
  std::exchange(reducing_, {}).Wait();
  if (reducing_grads_.defined())
    raw::Write({grad_slice_, std::exchange(has_grad_slice_, true)},
               Slice(std::exchange(reducing_grads_, {})));
}

void Bucket::SumAcrossModel() {
  if (spread_ == Spread::kSummed) mesh_.tensor.AllReduce(grad_slice_).Wait();
  if (is_tied_) mesh_.ends.AllReduce(grad_slice_).Wait();
}

Tensor Bucket::Assemble(const Member& member, const Tensor& values) const {
  const Tensor whole = AmongZeros({*member.share.shard, values}, values.dtype(), values.device());
  owners_.AllReduce(whole).Wait();
  if (spread_ == Spread::kCut) mesh_.tensor.AllReduce(whole).Wait();
  return whole;
}

}  // namespace infini_train::parallel
