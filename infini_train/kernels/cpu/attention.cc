// Attention on a tile of queries and a block of keys at a time, so that the scores stay in cache. They are
// held with a row for each key, which makes the softmax of all the tile's queries one loop over vectors.

#include <limits>

#include "infini_train/kernels/cpu/multiplier.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/cpu/wide.h"
#include "infini_train/kernels/math.h"
#include "infini_train/kernels/rope.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kQueryTile = 64;
constexpr int64_t kKeyBlock = 192;
constexpr int64_t kEnoughTasks = 24;

// Rounds halves up, in a quarter of Convert's instructions. NaNs survive, since those that arise from
// bfloat16 have no low bits to carry.
template <typename Weight, typename T>
Weight Rounded(T value) {
  if constexpr (std::is_same_v<Weight, BFloat16>) {
    return BitCast<BFloat16>(static_cast<uint16_t>((BitCast<uint32_t>(value) + 0x8000) >> 16));
  } else {
    return value;
  }
}

// A (batch, length, heads, size) tensor as a matrix for each head.
class Heads {
 public:
  static Heads Input(const Tensor& x) { return {x, Operand::Input(x)}; }
  static Heads Output(const Tensor& x) { return {x, Operand::Output(x)}; }

  Matrix Of(int64_t batch, int64_t head) const {
    return {data_ + (batch * strides_[0] + head * strides_[2]), shape_[1], shape_[3], strides_[1]};
  }

 private:
  Heads(const Tensor& x, Operand data) : data_(data), shape_(x.shape()), strides_(x.strides()) {}

  Operand data_;
  Shape shape_;
  Shape strides_;
};

// Some queries of one head, and the keys that each sees. The places past the sequence's end see none.
struct QueryTile {
  QueryTile(const AttentionArgs& args, int64_t batch, int64_t head, int64_t first)
      : batch(batch), head(head), first(first), count(std::min(kQueryTile, args.out.size(1) - first)) {
    const int64_t length = args.out.size(1);
    const int64_t* positions =
        args.positions.defined() ? args.positions.data<int64_t>() + batch * length : nullptr;
    for (int i = 0; i < count; ++i) {
      const int64_t query = first + i;
      oldest[i] = positions != nullptr ? query - std::clamp<int64_t>(positions[query], 0, query) : 0;
      seen[i] = query + 1 - oldest[i];
    }
    statistics = (batch * args.out.size(2) + head) * length + first;
  }

  bool Sees(int query, int64_t key) const { return static_cast<uint32_t>(key) - oldest[query] < seen[query]; }
  Matrix In(const Heads& heads) const { return heads.Of(batch, head).Rows(first, count); }

  // Calls `body(first key, keys)` for the blocks that any query sees.
  template <typename Body>
  void ForEachKeyBlock(const Body& body) const {
    const int64_t start =
        *std::min_element(oldest, oldest + count) / Multiplier::kPadding * Multiplier::kPadding;
    for (int64_t key = start; key < first + count; key += kKeyBlock)
      body(key, std::min(kKeyBlock, first + count - key));
  }

  int64_t batch, head, first, count;
  int64_t statistics;  // The place of its log-sum-exps
  uint32_t oldest[kQueryTile] = {};
  uint32_t seen[kQueryTile] = {};
};

// A task takes one key head, and the tiles of all the query heads that share it. Where that would make few
// tasks, several share the tiles. Only the shapes decide, so the number of threads changes no sum.
struct AttentionTask {
  static int64_t TilesOf(const AttentionArgs& args) {
    return args.out.size(2) / args.in.k.size(2) * CeilDiv(args.out.size(1), kQueryTile);
  }
  static int64_t SharesOf(const AttentionArgs& args) {
    return std::min(CeilDiv(kEnoughTasks, args.out.size(0) * args.in.k.size(2)), CeilDiv(TilesOf(args), 4));
  }

  template <typename Body>
  static void ForEach(const AttentionArgs& args, const Body& body) {
    const int64_t shares = SharesOf(args), kv_heads = args.in.k.size(2);
    ParallelFor(args.out.size(0) * kv_heads * shares, 1, [&](int64_t task, int64_t /*end*/) {
      body(AttentionTask{args, task / shares / kv_heads, task / shares % kv_heads, task % shares});
    });
  }

  template <typename Body>
  void ForEachTile(const Body& body) const {
    const int64_t group = args.out.size(2) / args.in.k.size(2);
    for (int64_t i = share; i < TilesOf(args); i += SharesOf(args))
      body(QueryTile(args, batch, kv_head * group + i % group, i / group * kQueryTile));
  }

  Matrix In(const Heads& heads) const { return heads.Of(batch, kv_head); }

  const AttentionArgs& args;
  int64_t batch, kv_head, share;
};

void Prefetch(std::initializer_list<Matrix> heads) {
  for (const Matrix& head : heads) head.Prefetch();
}

template <typename T>
void Clear(const Matrix& sums) {
  std::fill_n(sums.Row<T>(0), RoundUp(sums.rows, Multiplier::kPadding) * sums.row_stride, 0);
}

template <typename T>
void StoreRows(const Matrix& to, const Matrix& sums) {
  for (int64_t row = 0; row < to.rows; ++row) Store(to.At(row), to.columns, sums.Row<T>(row));
}

// The softmax of a tile's queries over the keys so far.
template <typename T>
struct RunningSoftmax {
  RunningSoftmax() { std::ranges::fill(peak, std::numeric_limits<T>::lowest()); }

  // Gives a block its weights, which are yet to be divided by `total`, and corrects `out` for a higher peak.
  template <typename Weight>
  void Add(const Matrix& weights, const Matrix& scores, const Matrix& out, const QueryTile& tile,
           int64_t first_key, T scale) {
    T top[kQueryTile], sum[kQueryTile] = {};
    std::ranges::copy(peak, top);
    for (int64_t key = 0; key < weights.rows; ++key) {
      T* row = scores.Row<T>(key);
#pragma omp simd
      for (int i = 0; i < kQueryTile; ++i) {
        const T score = row[i] * scale;
        row[i] = tile.Sees(i, first_key + key) ? score : -std::numeric_limits<T>::infinity();
        top[i] = row[i] > top[i] ? row[i] : top[i];
      }
    }
    for (int64_t key = 0; key < weights.rows; ++key) {
      const T* row = scores.Row<T>(key);
      Weight* to = weights.Row<Weight>(key);
#pragma omp simd
      for (int i = 0; i < kQueryTile; ++i) {
        const T weight = math::Exp(row[i] - top[i]);
        sum[i] += weight;
        to[i] = Rounded<Weight>(weight);
      }
    }
    T decay[kQueryTile];
    for (int i = 0; i < kQueryTile; ++i) {
      decay[i] = math::Exp(peak[i] - top[i]);
      total[i] = total[i] * decay[i] + sum[i];
      peak[i] = top[i];
    }
    for (int i = 0; i < tile.count; ++i) Scale(out, i, decay[i]);
  }

  static void Scale(const Matrix& out, int query, T factor) {
    for (T& value : std::span(out.Row<T>(query), out.columns)) value *= factor;
  }

  T peak[kQueryTile];
  T total[kQueryTile] = {};
};

// T is the type of the sums, and Weight that of the multiplier's factors.
template <typename T, typename Weight>
void AttentionAs(const Multiplier& unit, const AttentionArgs& args) {
  const int64_t length = args.out.size(1), size = args.out.size(3);
  const Heads q = Heads::Input(args.in.q), k = Heads::Input(args.in.k), v = Heads::Input(args.in.v);
  const Heads outputs = Heads::Output(args.out);
  T* log_sum_exp = args.log_sum_exp.mutable_data<T>();

  AttentionTask::ForEach(args, [&](const AttentionTask& task) {
    Scratch scratch;
    Strips queries = unit.NewRight(scratch, size, kQueryTile);
    Strips by_query = unit.NewLeft(scratch, kQueryTile, kKeyBlock);
    const Matrix scores = unit.NewSums(scratch, kKeyBlock, kQueryTile);
    const Matrix out = unit.NewSums(scratch, kQueryTile, size);
    const Matrix weights = {scratch.New(kKeyBlock * kQueryTile, unit.dtype), kKeyBlock, kQueryTile};
    Strips keys = unit.NewLeft(scratch, length, size), values = unit.NewRight(scratch, length, size);
    Prefetch({task.In(k), task.In(v)});
    keys.Fill(task.In(k));
    values.Fill(task.In(v));
    Clear<T>(scores);

    task.ForEachTile([&](const QueryTile& tile) {
      Prefetch({tile.In(q), tile.In(outputs)});
      queries.Fill(tile.In(q).Transposed());
      RunningSoftmax<T> softmax;
      Clear<T>(out);
      tile.ForEachKeyBlock([&](int64_t first, int64_t count) {
        unit.multiply({scores, keys.Rows(first, count), queries});
        Widely([&] {
          softmax.template Add<Weight>(weights.Rows(0, count), scores, out, tile, first, args.scale);
        });
        by_query.Fill(weights.Rows(0, count).Transposed().Rows(0, tile.count));
        unit.multiply({out, by_query, values.Rows(first, count), true});
      });
      for (int i = 0; i < tile.count; ++i) {
        softmax.Scale(out, i, 1 / softmax.total[i]);
        log_sum_exp[tile.statistics + i] = softmax.peak[i] + std::log(softmax.total[i]);
      }
      StoreRows<T>(tile.In(outputs), out);
    });
  });
}

// What the softmax's gradient needs to know of each of a tile's queries.
template <typename T>
struct SoftmaxSlopes {
  SoftmaxSlopes(const T* log_sum_exps, const Matrix& out, const Matrix& out_grad, T* buffer) {
    std::copy_n(log_sum_exps, out.rows, log_sum_exp);
    for (int64_t i = 0; i < out.rows; ++i) {
      const T* values = Load(out.At(i), out.columns, buffer);
      const T* grads = Load(out_grad.At(i), out.columns, buffer + out.columns);
      mean_grad[i] = SumOf<T>(out.columns, [=](int64_t j) { return values[j] * grads[j]; });
    }
  }

  // From a block's scores and its weights' gradient, the weights again and the scores' gradient.
  template <typename Weight>
  void Apply(const Matrix& weights, const Matrix& score_grads, const Matrix& scores,
             const Matrix& weight_grads, const QueryTile& tile, int64_t first_key, T scale) const {
    for (int64_t key = 0; key < weights.rows; ++key) {
      const T *score = scores.Row<T>(key), *weight_grad = weight_grads.Row<T>(key);
      Weight *weight = weights.Row<Weight>(key), *score_grad = score_grads.Row<Weight>(key);
#pragma omp simd
      for (int i = 0; i < kQueryTile; ++i) {
        const T value = math::Exp(score[i] * scale - log_sum_exp[i]);
        const T grad = value * (weight_grad[i] - mean_grad[i]) * scale;
        const bool sees = tile.Sees(i, first_key + key);
        weight[i] = Rounded<Weight>(sees ? value : 0);
        score_grad[i] = Rounded<Weight>(sees ? grad : 0);
      }
    }
  }

  T log_sum_exp[kQueryTile] = {};
  T mean_grad[kQueryTile] = {};
};

// The gradients of k and v have a batch for each share.
template <typename T, typename Weight>
void AttentionBackwardAs(const Multiplier& unit, const Qkv& grad, const Tensor& out_grad,
                         const AttentionArgs& args) {
  const int64_t length = args.out.size(1), size = args.out.size(3);
  const Heads q = Heads::Input(args.in.q), k = Heads::Input(args.in.k), v = Heads::Input(args.in.v);
  const Heads outputs = Heads::Input(args.out), out_grads = Heads::Input(out_grad);
  const Heads q_grads = Heads::Output(grad.q);
  const Heads k_grads = Heads::Output(grad.k), v_grads = Heads::Output(grad.v);
  const T* log_sum_exp = args.log_sum_exp.data<T>();

  AttentionTask::ForEach(args, [&](const AttentionTask& task) {
    Scratch scratch;
    Strips q_columns = unit.NewRight(scratch, size, kQueryTile);
    Strips q_rows = unit.NewRight(scratch, kQueryTile, size);
    Strips grad_columns = unit.NewRight(scratch, size, kQueryTile);
    Strips grad_rows = unit.NewRight(scratch, kQueryTile, size);
    Strips by_key = unit.NewLeft(scratch, kKeyBlock, kQueryTile);
    Strips by_query = unit.NewLeft(scratch, kQueryTile, kKeyBlock);
    const Matrix scores = unit.NewSums(scratch, kKeyBlock, kQueryTile);
    const Matrix weight_grads = unit.NewSums(scratch, kKeyBlock, kQueryTile);
    const Matrix weights = {scratch.New(kKeyBlock * kQueryTile, unit.dtype), kKeyBlock, kQueryTile};
    const Matrix score_grads = {scratch.New(kKeyBlock * kQueryTile, unit.dtype), kKeyBlock, kQueryTile};
    const Matrix dq = unit.NewSums(scratch, kQueryTile, size);
    const Matrix dk = unit.NewSums(scratch, length, size), dv = unit.NewSums(scratch, length, size);
    T* buffer = scratch.New<T>(2 * size);
    Strips keys = unit.NewLeft(scratch, length, size), values = unit.NewLeft(scratch, length, size);
    Strips key_rows = unit.NewRight(scratch, length, size);
    Prefetch({task.In(k), task.In(v)});
    keys.Fill(task.In(k));
    key_rows.Fill(task.In(k));
    values.Fill(task.In(v));
    for (const Matrix& sums : {scores, weight_grads, dk, dv}) Clear<T>(sums);

    task.ForEachTile([&](const QueryTile& tile) {
      Prefetch({tile.In(q), tile.In(out_grads), tile.In(outputs), tile.In(q_grads)});
      q_rows.Fill(tile.In(q));
      q_columns.Fill(tile.In(q).Transposed());
      grad_rows.Fill(tile.In(out_grads));
      grad_columns.Fill(tile.In(out_grads).Transposed());
      const SoftmaxSlopes<T> slopes(log_sum_exp + tile.statistics, tile.In(outputs), tile.In(out_grads),
                                    buffer);
      Clear<T>(dq);
      tile.ForEachKeyBlock([&](int64_t first, int64_t count) {
        const auto used = [&](const Matrix& block) { return block.Rows(0, count).Columns(0, tile.count); };
        unit.multiply({scores, keys.Rows(first, count), q_columns});
        unit.multiply({weight_grads, values.Rows(first, count), grad_columns});
        Widely([&] {
          slopes.template Apply<Weight>(used(weights), score_grads, scores, weight_grads, tile, first,
                                        args.scale);
        });
        by_key.Fill(used(weights));
        unit.multiply({dv.Rows(first, count), by_key, grad_rows, true});
        by_key.Fill(used(score_grads));
        unit.multiply({dk.Rows(first, count), by_key, q_rows, true});
        by_query.Fill(used(score_grads).Transposed());
        unit.multiply({dq, by_query, key_rows.Rows(first, count), true});
      });
      StoreRows<T>(tile.In(q_grads), dq);
    });
    const int64_t batch = task.share * args.out.size(0) + task.batch;
    Prefetch({k_grads.Of(batch, task.kv_head), v_grads.Of(batch, task.kv_head)});
    StoreRows<T>(k_grads.Of(batch, task.kv_head), dk);
    StoreRows<T>(v_grads.Of(batch, task.kv_head), dv);
  });
}

template <typename Body>
void DispatchMultiplier(DType dtype, const Body& body) {
  const Multiplier& unit = Multiplier::For(dtype);
  DispatchDType(TypeList<float, double, BFloat16>{}, unit.dtype, "attention", [&]<typename Weight>() {
    body.template operator()<std::conditional_t<std::is_same_v<Weight, double>, double, float>, Weight>(unit);
  });
}

void Attention(const AttentionArgs& args) {
  DispatchMultiplier(args.out.dtype(), [&]<typename T, typename Weight>(const Multiplier& unit) {
    AttentionAs<T, Weight>(unit, args);
  });
}

void AttentionBackward(const Qkv& grad, const Tensor& out_grad, const AttentionArgs& args) {
  const int64_t shares = AttentionTask::SharesOf(args);
  const auto room_for = [&](const Tensor& x) {
    return shares == 1 ? x : Tensor::Empty(x.shape().With(0, shares * x.size(0)), Widen(x.dtype()));
  };
  const Qkv parts = {grad.q, room_for(grad.k), room_for(grad.v)};
  DispatchMultiplier(args.out.dtype(), [&]<typename T, typename Weight>(const Multiplier& unit) {
    AttentionBackwardAs<T, Weight>(unit, parts, out_grad, args);
  });
  if (shares == 1) return;
  const Tensor total = parts.k.NewEmpty(grad.k.shape());
  for (const auto& [to, from] : {std::pair(grad.k, parts.k), std::pair(grad.v, parts.v)}) {
    raw::SumInto({raw::Reshape(total, {-1})}, raw::Reshape(from, {shares, -1}));
    raw::Copy(to, total);
  }
}

}  // namespace

void RegisterAttention() {
  attention.Register(DeviceType::kCpu, Attention);
  attention_backward.Register(DeviceType::kCpu, AttentionBackward);
  rope.Register(DeviceType::kCpu, RopeInSteps);
}

}  // namespace infini_train::kernels::cpu
