// Attention a tile of queries at a time, against just the keys that the tile can see. A thread holds the
// scores of one tile, never a head's whole matrix.

#include <vector>

#include "infini_train/kernels/cpu/gemm.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/softmax.h"
#include "infini_train/kernels/rope.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kQueryTile = 64;

// A zeroed row-major matrix that owns its memory.
template <typename T>
class Scratch : public Matrix<T> {
 public:
  Scratch(int64_t rows, int64_t columns) : Matrix<T>{nullptr, rows, columns}, values_(rows * columns) {
    this->data = values_.data();
  }
  Scratch(Scratch&&) noexcept = default;

 private:
  std::vector<T> values_;
};

// Moves the (length, size) matrix of one head in and out of a (batch, length, heads, size) tensor.
class Heads {
 public:
  static Heads Input(const Tensor& x) { return {x, Operand::Input(x)}; }
  static Heads Output(const Tensor& x) { return {x, Operand::Output(x)}; }

  template <typename T>
  Scratch<T> Read(int64_t batch, int64_t head) const {
    Scratch<T> matrix(shape_[1], shape_[3]);
    for (int64_t t = 0; t < matrix.rows; ++t) {
      const T* row = Load(At(batch, t, head), matrix.columns, matrix.Row(t));
      if (row != matrix.Row(t)) std::copy_n(row, matrix.columns, matrix.Row(t));
    }
    return matrix;
  }

  template <typename T>
  void Write(int64_t batch, int64_t head, Matrix<T> matrix) const {
    for (int64_t t = 0; t < matrix.rows; ++t) Store(At(batch, t, head), matrix.columns, matrix.Row(t));
  }

 private:
  Heads(const Tensor& x, Operand operand) : operand_(operand), shape_(x.shape()), strides_(x.strides()) {}

  Operand At(int64_t batch, int64_t t, int64_t head) const {
    return operand_ + (batch * strides_[0] + t * strides_[1] + head * strides_[2]);
  }

  Operand operand_;
  Shape shape_;
  Shape strides_;
};

// Some queries of one sequence, and the keys [first_key, end) that any of them sees.
struct QueryTile {
  int64_t FirstKeyOf(int64_t query) const {
    return positions != nullptr ? query - std::clamp<int64_t>(positions[query], 0, query) : 0;
  }

  // Calls `body(query, row, count)` with the visible part of each row of `scores`, and zeroes the rest.
  template <typename T, typename Body>
  void ForVisible(Matrix<T> scores, const Body& body) const {
    for (int64_t query = begin; query < end; ++query) {
      T* row = scores.Row(query - begin);
      const int64_t from = FirstKeyOf(query) - first_key;
      const int64_t to = query + 1 - first_key;
      std::fill(row, row + from, 0);
      body(query, row + from, to - from);
      std::fill(row + to, row + scores.columns, 0);
    }
  }

  template <typename T>
  Matrix<T> Queries(Matrix<T> all) const {
    return all.Rows(begin, end);
  }
  template <typename T>
  Matrix<T> Keys(Matrix<T> all) const {
    return all.Rows(first_key, end);
  }
  template <typename T>
  Matrix<T> Scores(Matrix<T> space) const {
    return {space.data, end - begin, end - first_key};
  }

  const int64_t* positions;
  int64_t begin;
  int64_t end;
  int64_t first_key;
};

template <typename Body>
void ForEachTile(const AttentionArgs& args, int64_t batch, const Body& body) {
  const int64_t length = args.out.size(1);
  const int64_t* positions =
      args.positions.defined() ? args.positions.data<int64_t>() + batch * length : nullptr;
  for (int64_t begin = 0; begin < length; begin += kQueryTile) {
    QueryTile tile{positions, begin, std::min(begin + kQueryTile, length), begin};
    for (int64_t t = begin; t < tile.end; ++t) tile.first_key = std::min(tile.first_key, tile.FirstKeyOf(t));
    body(tile);
  }
}

template <typename T>
void AttentionAs(const AttentionArgs& args) {
  const int64_t length = args.out.size(1);
  const int64_t heads = args.out.size(2);
  const int64_t group = heads / args.in.k.size(2);
  const Heads outputs = Heads::Output(args.out);
  T* log_sum_exp = args.log_sum_exp.mutable_data<T>();

  ParallelFor(args.out.size(0) * heads, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t batch = task / heads;
    const int64_t head = task % heads;
    const auto q = Heads::Input(args.in.q).Read<T>(batch, head);
    const auto k = Heads::Input(args.in.k).Read<T>(batch, head / group);
    const auto v = Heads::Input(args.in.v).Read<T>(batch, head / group);
    const Scratch<T> out(length, q.columns);
    const Scratch<T> space(kQueryTile, length);
    ForEachTile(args, batch, [&](const QueryTile& tile) {
      const Matrix<T> weights = tile.Scores(space);
      Gemm(weights, tile.Queries(q), tile.Keys(k).Transposed());
      tile.ForVisible(weights, [&](int64_t query, T* row, int64_t count) {
        log_sum_exp[task * length + query] = SoftmaxInPlace<T>(row, count, args.scale, 1);
      });
      Gemm(tile.Queries(out), weights, tile.Keys(v));
    });
    outputs.Write(batch, head, out);
  });
}

// A task takes one key head with its whole group of query heads, whose gradients it sums.
template <typename T>
void AttentionBackwardAs(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  const int64_t length = args.out.size(1);
  const int64_t kv_heads = args.in.k.size(2);
  const int64_t group = args.out.size(2) / kv_heads;
  const T scale = args.scale;
  const Heads q_grads = Heads::Output(grad.q);
  const Heads k_grads = Heads::Output(grad.k);
  const Heads v_grads = Heads::Output(grad.v);

  ParallelFor(args.out.size(0) * kv_heads, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t batch = task / kv_heads;
    const int64_t kv_head = task % kv_heads;
    const auto k = Heads::Input(args.in.k).Read<T>(batch, kv_head);
    const auto v = Heads::Input(args.in.v).Read<T>(batch, kv_head);
    const Scratch<T> dq(length, k.columns), dk(length, k.columns), dv(length, k.columns);
    const Scratch<T> weight_space(kQueryTile, length), grad_space(kQueryTile, length);

    for (int64_t member = 0; member < group; ++member) {
      const int64_t head = kv_head * group + member;
      const auto q = Heads::Input(args.in.q).Read<T>(batch, head);
      const auto out = Heads::Input(args.out).Read<T>(batch, head);
      const auto d_out = Heads::Input(out_grad).Read<T>(batch, head);
      const T* log_sum_exp = args.log_sum_exp.data<T>() + (task * group + member) * length;
      ForEachTile(args, batch, [&](const QueryTile& tile) {
        const Matrix<T> weights = tile.Scores(weight_space);
        const Matrix<T> d_scores = tile.Scores(grad_space);
        Gemm(weights, tile.Queries(q), tile.Keys(k).Transposed());
        tile.ForVisible(weights, [&](int64_t query, T* row, int64_t count) {
          const T shift = log_sum_exp[query];
          for (int64_t i = 0; i < count; ++i) row[i] = math::Exp(row[i] * scale - shift);
        });
        Gemm(d_scores, tile.Queries(d_out), tile.Keys(v).Transposed());
        tile.ForVisible(d_scores, [&](int64_t query, T* row, int64_t count) {
          const T* weight = weights.data + (row - d_scores.data);
          const T mean =
              SumOf<T>(k.columns, [&](int64_t i) { return out.Row(query)[i] * d_out.Row(query)[i]; });
          for (int64_t i = 0; i < count; ++i) row[i] = weight[i] * (row[i] - mean) * scale;
        });
        Gemm(tile.Queries(dq), d_scores, tile.Keys(k));
        Gemm(tile.Keys(dk), d_scores.Transposed(), tile.Queries(q), true);
        Gemm(tile.Keys(dv), weights.Transposed(), tile.Queries(d_out), true);
      });
      q_grads.Write(batch, head, dq);
    }
    k_grads.Write(batch, kv_head, dk);
    v_grads.Write(batch, kv_head, dv);
  });
}

void Attention(const AttentionArgs& args) {
  DispatchWide(args.out.dtype(), "attention", [&]<typename T>() { AttentionAs<T>(args); });
}

void AttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  DispatchWide(args.out.dtype(), "attention_backward",
               [&]<typename T>() { AttentionBackwardAs<T>(grad, out_grad, args); });
}

}  // namespace

void RegisterAttention() {
  attention.Register(DeviceType::kCpu, Attention);
  attention_backward.Register(DeviceType::kCpu, AttentionBackward);
  rope.Register(DeviceType::kCpu, RopeInSteps);
}

}  // namespace infini_train::kernels::cpu
