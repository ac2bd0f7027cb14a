#include "infini_train/kernels/cuda/attention.h"
#include "infini_train/kernels/cuda/reduce.cuh"
#include "infini_train/kernels/math.h"
#include "infini_train/kernels/raw.h"

namespace infini_train::kernels::cuda {
namespace {

constexpr int kSoftmaxWarps = 4;

// Scores (batch * kv_heads, queries * group, keys) of the queries from `first_query` on.
struct ScoreTile {
  float* scores;
  float* grads;  // Of the softmax's outputs, or null.
  const int64_t* positions;
  int64_t rows, kv_heads, group, length, first_query, queries, keys;
  float scale;
};

// A warp per row turns scores into weights, and the weights' gradients into the scores'.
__global__ void MaskedSoftmaxKernel(const ScoreTile p) {
  const int64_t row = int64_t{blockIdx.x} * kSoftmaxWarps + threadIdx.y;
  if (row >= p.rows) return;
  const int64_t query = p.first_query + row / p.group % p.queries;
  const int64_t batch = row / (p.group * p.queries * p.kv_heads);
  const int64_t first_key =
      p.positions != nullptr ? query - max(p.positions[batch * p.length + query], int64_t{0}) : 0;
  const auto for_keys = [&](const auto& body) {
    for (int64_t key = threadIdx.x; key < p.keys; key += kWarpSize)
      body(row * p.keys + key, key >= first_key && key <= query);
  };

  float largest = -INFINITY;
  for_keys([&](int64_t i, bool visible) { largest = visible ? fmaxf(largest, p.scores[i]) : largest; });
  largest = WarpReduce(largest, Max());
  float2 sums = {};
  for_keys([&](int64_t i, bool visible) {
    const float weight = p.scores[i] = visible ? math::Exp((p.scores[i] - largest) * p.scale) : 0;
    sums = Plus()(sums, {weight, p.grads != nullptr ? weight * p.grads[i] : 0});
  });
  sums = WarpReduce(sums, Plus());
  for_keys([&](int64_t i, bool /*visible*/) {
    const float weight = p.scores[i] /= sums.x;
    if (p.grads != nullptr) p.grads[i] = weight * (p.grads[i] - sums.y / sums.x) * p.scale;
  });
}

// Holds heads as float32 matrices (batch * kv_heads, length * group, size), so that a tile of queries, with
// all the heads that share a key head, is one batched product.
class Tiling {
 public:
  explicit Tiling(const AttentionArgs& args)
      : args_(args),
        length_(args.out.size(1)),
        kv_heads_(args.in.k.size(2)),
        group_(args.out.size(2) / kv_heads_) {}

  Tensor Gather(const Tensor& x) const {
    return raw::Reshape(raw::Clone(ByKeyHead(x), DType::kFloat32, x.device()),
                        {x.size(0) * kv_heads_, -1, x.size(3)});
  }
  void Scatter(const Tensor& to, const Tensor& matrices) const {
    raw::Copy(ByKeyHead(to), raw::Reshape(matrices, ByKeyHead(to).shape()));
  }

  // Calls `body(queries, keys, softmax)`, of which the first two cut a tile's part out of such matrices.
  // The last tile comes first: it sees every key.
  template <typename Body>
  void ForEachTile(const Body& body) const {
    const int64_t size = std::clamp<int64_t>((int64_t{1} << 26) / args_.log_sum_exp.numel(), 16, 128);
    for (int64_t first = (length_ - 1) / size * size; first >= 0; first -= size) {
      const int64_t count = std::min(size, length_ - first);
      body([&](const Tensor& x) { return raw::Narrow(x, 1, first * group_, count * group_); },
           [&](const Tensor& x) { return raw::Narrow(x, 1, 0, first + count); },
           [&](const Tensor& scores, const Tensor& grads) { Softmax(scores, grads, first, count); });
    }
  }

 private:
  Tensor ByKeyHead(const Tensor& x) const {
    return raw::Transpose(*raw::TryView(x, {x.size(0), length_, kv_heads_, -1, x.size(3)}), 1, 2);
  }

  void Softmax(const Tensor& scores, const Tensor& grads, int64_t first, int64_t count) const {
    const int64_t rows = scores.size(0) * scores.size(1);
    Launch(MaskedSoftmaxKernel, scores.device(), {CeilDiv(rows, kSoftmaxWarps), {kWarpSize, kSoftmaxWarps}},
           ScoreTile{scores.mutable_data<float>(), grads.defined() ? grads.mutable_data<float>() : nullptr,
                     args_.positions.defined() ? args_.positions.data<int64_t>() : nullptr, rows, kv_heads_,
                     group_, length_, first, count, first + count, static_cast<float>(args_.scale)});
  }

  const AttentionArgs& args_;
  const int64_t length_;
  const int64_t kv_heads_;
  const int64_t group_;
};

// a bᵀ
Tensor Dots(const Tensor& a, const Tensor& b) {
  Tensor out = a.NewEmpty({a.size(0), a.size(1), b.size(1)});
  raw::MatmulInto({out}, a, raw::Transpose(b));
  return out;
}

}  // namespace

void TiledAttention(const AttentionArgs& args) {
  const Tiling tiling(args);
  const Tensor q = tiling.Gather(args.in.q), k = tiling.Gather(args.in.k), v = tiling.Gather(args.in.v);
  const Tensor out = q.NewEmpty(q.shape());
  tiling.ForEachTile([&](const auto& queries, const auto& keys, const auto& softmax) {
    const Tensor weights = Dots(queries(q), keys(k));
    softmax(weights, {});
    raw::MatmulInto({queries(out), false}, weights, keys(v));
  });
  tiling.Scatter(args.out, out);
}

void TiledAttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  const Tiling tiling(args);
  const Tensor q = tiling.Gather(args.in.q), k = tiling.Gather(args.in.k), v = tiling.Gather(args.in.v);
  const Tensor d_out = tiling.Gather(out_grad);
  const Tensor dq = q.NewEmpty(q.shape()), dk = k.NewEmpty(k.shape()), dv = v.NewEmpty(v.shape());
  bool accumulate = false;
  tiling.ForEachTile([&](const auto& queries, const auto& keys, const auto& softmax) {
    const Tensor weights = Dots(queries(q), keys(k));
    const Tensor d_scores = Dots(queries(d_out), keys(v));
    softmax(weights, d_scores);
    raw::MatmulInto({queries(dq), false}, d_scores, keys(k));
    raw::MatmulInto({keys(dk), accumulate}, raw::Transpose(d_scores), queries(q));
    raw::MatmulInto({keys(dv), accumulate}, raw::Transpose(weights), queries(d_out));
    accumulate = true;
  });
  tiling.Scatter(grad.q, dq);
  tiling.Scatter(grad.k, dk);
  tiling.Scatter(grad.v, dv);
}

}  // namespace infini_train::kernels::cuda
