#pragma once

#include <vector>

#include "infini_train/parallel/mesh.h"
#include "infini_train/parallel/placement.h"

namespace infini_train::parallel {

// Parameters that lie in one flat buffer, and so take one collective. Under ZeRO each data-parallel rank owns
// an equal slice of it, which pays no heed to where parameters end:
//
//   stage   master weights, optimizer state   gradients                    the layers' weights
//   0       whole                             whole                        whole
//   1       slice                             whole                        whole
//   2       slice                             slice, and whole for a use   whole
//   3       slice                             slice, and whole for a use   whole for a use
class Bucket {
 public:
  struct Member {
    Tensor local;
    int64_t offset;       // In the whole bucket.
    nn::Parameter share;  // The master values in this rank's slice, which may be none.
    int64_t share_offset;

    // The share's place in a tensor that is laid out like the slice.
    Tensor In(const Tensor& slice) const;
  };

  // The placements must differ only in name, shape and boxes. Allocates nothing.
  Bucket(const std::vector<Placement>& placements, const Mesh& mesh, int zero_stage);

  const std::vector<Member>& members() const { return members_; }
  bool is_trained() const { return is_trained_; }
  // Whether the layers' weights exist only from Fetch to Release, and the gradients from OpenGrads to Reduce.
  bool fetches() const { return fetches_; }
  bool reduces_each_use() const { return reduces_each_use_; }

  // Moves the shares, which have their values by now, into the bucket.
  void Settle();
  // Starts to pass the master values on to the layers. `mirror_is_current` saves converting them.
  void Publish(bool mirror_is_current);
  // Starts to gather the layers' weights, if they are neither there nor on their way.
  void Fetch();
  // The layers' weights, once they are there.
  const Tensor& Await();
  void Release();
  // This rank's slice of the layers' weights, if those are lasting 16-bit copies; otherwise undefined.
  Tensor Mirror() const;

  void ZeroGrad();
  // Gives the layers a place for their gradients.
  void OpenGrads();
  // Starts to sum them over the data-parallel ranks.
  void Reduce();
  void FinishReduce();
  // Once a step, after that: adds the terms from the ranks along the other axes.
  void SumAcrossModel();
  const Tensor& grad_slice() const { return grad_slice_; }

  // Collective: the whole parameter, from each rank's values for its share.
  Tensor Assemble(const Member& member, const Tensor& values) const;

 private:
  Tensor Slice(const Tensor& whole) const;
  Tensor ViewFor(const Member& member, const Tensor& whole) const;
  void BindWeights(const Tensor& weights);

  const Mesh& mesh_;
  const Spread spread_;
  const bool is_tied_;
  const DType dtype_;
  const bool is_trained_;
  const bool fetches_;
  const bool reduces_each_use_;
  // The data-parallel ranks, or this one alone if it owns the whole bucket.
  const comm::ProcessGroup owners_;
  int64_t length_ = 0;
  std::vector<Member> members_;

  Tensor master_;  // The slice. It is a view of `weights_` where those last and have its dtype.
  Tensor weights_;
  Tensor absent_;  // One NaN, at which the layers' weights point while they are not there.
  comm::Work gathering_;

  Tensor grads_;
  Tensor grad_slice_;
  bool has_grad_slice_ = false;
  Tensor reducing_grads_;
  comm::Work reducing_;
};

}  // namespace infini_train::parallel
