#include "test/ops/op_table.h"

#include "test/support/tensors.h"

namespace infini_train {
namespace {

using In = const Tensors&;

// A (rows, columns) matrix like `like`, with 1 where `holds(row, column)` and 0 elsewhere.
Tensor Indicator(int64_t rows, int64_t columns, const Tensor& like,
                 const std::function<bool(int64_t, int64_t)>& holds) {
  std::vector<float> values(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) values[i] = holds(i / columns, i % columns) ? 1 : 0;
  return To(Tensor::FromVector(values, {rows, columns}, like.device()), like.dtype());
}

Tensor OneHot(const Tensor& ids, int64_t classes, const Tensor& like) {
  const std::vector<int64_t> values = ids.ToVector<int64_t>();
  return Indicator(ids.numel(), classes, like,
                   [&](int64_t row, int64_t column) { return values[row] == column; });
}

void AddSimpleOps(std::vector<OpCase>& table) {
  const std::vector<std::pair<std::string, Tensor (*)(const Tensor&)>> unary = {
      {"exp", Exp},   {"sin", Sin},   {"cos", Cos},   {"tanh", Tanh},
      {"relu", Relu}, {"silu", Silu}, {"gelu", Gelu}, {"gelu_tanh", GeluTanh}};
  for (const auto& [name, op] : unary) table.push_back({name, {{3, 1031}}, [op](In x) { return op(x[0]); }});
  table.insert(
      table.end(),
      {{"log", {{5, 7}}, [](In x) { return Log(x[0] * x[0] + 0.5); }},
       {"sqrt", {{5, 7}}, [](In x) { return Sqrt(x[0] * x[0] + 0.5); }},
       {"affine", {{11}}, [](In x) { return 2 - x[0] / 3; }},
       {"add", {{3, 1, 5}, {4, 1}}, [](In x) { return x[0] + x[1]; }},
       {"add_rows", {{3, 50, 64}, {50, 64}}, [](In x) { return x[0] + x[1]; }},
       {"sub", {{2, 3}, {3}}, [](In x) { return x[0] - x[1]; }},
       {"mul", {{2, 1, 3, 1, 2}, {4, 1, 5, 1}}, [](In x) { return x[0] * x[1]; }},
       {"mul_scalar", {{7, 9}, {}}, [](In x) { return x[0] * x[1]; }},
       {"div", {{4, 3}, {4, 1}}, [](In x) { return x[0] / (x[1] * x[1] + 1); }},
       {"sum_all", {{301, 777}}, [](In x) { return Sum(x[0] * x[0] / 64); }},
       {"sum_rows", {{6, 5, 333}}, [](In x) { return Sum(x[0], -1); }},
       {"sum_columns", {{3, 2111, 13}}, [](In x) { return Sum(x[0], 1, true); }},
       {"mean", {{4, 5}}, [](In x) { return Mean(x[0] * x[0]) + Mean(x[0], 0); }},
       {"narrow", {{5, 24}}, [](In x) { return Narrow(x[0], 1, 3, 17) * Narrow(x[0], 1, 7, 17); }},
       {"split", {{3, 9}}, [](In x) { return Split(x[0], {2, 4, 3}, 1)[1]; }},
       {"transpose", {{3, 4, 5}}, [](In x) { return Reshape(Transpose(x[0], 0, 2), {-1, 6}); }},
       {"expand", {{3, 1}}, [](In x) { return Clone(Expand(x[0], {2, 3, 4})); }},
       {"cat", {{2, 3, 4}, {2, 1, 4}}, [](In x) { return Cat({x[0], x[1], x[0]}, 1); }},
       {"to_device", {{3, 4}}, [](In x) { return To(Transpose(x[0]), Device::Cpu()); }},
       {"empty", {{0, 3}, {3}}, [](In x) { return Sum(x[0] * x[1], 0) + x[1]; }},
       {"matmul", {{37, 19}, {19, 23}}, [](In x) { return Matmul(x[0], x[1]); }},
       {"matmul_transposed",
        {{16, 24}, {40, 16}},
        [](In x) { return Matmul(Transpose(x[0]), Transpose(x[1])); }},
       {"matmul_vectors", {{1, 9}, {9, 1}}, [](In x) { return Matmul(x[1], x[0]) * Matmul(x[0], x[1]); }},
       {"matmul_batched", {{2, 1, 5, 7}, {3, 7, 4}}, [](In x) { return Matmul(x[0], x[1]); }},
       {"matmul_shared", {{5, 8}, {3, 8, 16}}, [](In x) { return Matmul(x[0], x[1]); }},
       {"matmul_strided", {{6, 11}, {9, 5}}, [](In x) { return Matmul(Narrow(x[0], 1, 1, 9), x[1]); }},
       {"swiglu",
        {{5, 2 * 72}},
        [](In x) { return SwiGlu(x[0]); },
        [](In x) { return Silu(Narrow(x[0], 1, 0, 72)) * Narrow(x[0], 1, 72, 72); }}});
}

bool SuitFloat8(int64_t inputs, int64_t outputs) { return inputs % 16 == 0 && outputs % 16 == 0; }

// Two adapters, given out of order, with rows between them that have none.
LowRankUpdate TwoAdapters(const Tensor& a, const Tensor& b) {
  const int64_t part = b.size(0) / 3;
  return {a, b, {{3 * part, part}, {0, 2 * part}}, 0.25};
}

Tensor WithTwoAdapters(const Tensor& weight, const Tensor& a, const Tensor& b) {
  const int64_t part = b.size(0) / 3, rank = b.size(1);
  const Tensor last = Matmul(Narrow(b, 0, 0, part), Narrow(a, 0, 0, rank));
  const Tensor first = Matmul(Narrow(b, 0, part, 2 * part), Narrow(a, 0, rank, rank));
  return weight + Cat({first, last * 0, last}, 0) * 0.25;
}

OpCase LoraCase(int64_t rows, int64_t inputs, int64_t part, int64_t rank) {
  return {fmt::format("lora_{}x{}x{}_rank{}", rows, inputs, 4 * part, rank),
          {{2, rows, inputs}, {4 * part, inputs}, {4 * part}, {2 * rank, inputs}, {3 * part, rank}},
          [](In x) { return Linear(x[0], LinearWeights{x[1], x[2], TwoAdapters(x[3], x[4])}); },
          [](In x) { return Linear(x[0], WithTwoAdapters(x[1], x[3], x[4]), x[2]); },
          SuitFloat8(inputs, 4 * part)};
}

OpCase LinearCase(int64_t rows, int64_t inputs, int64_t outputs) {
  return {fmt::format("linear_{}x{}x{}", rows, inputs, outputs),
          {{2, rows, inputs}, {outputs, inputs}, {outputs}},
          [](In x) { return Linear(x[0], x[1], x[2]); },
          [](In x) { return Sum(Reshape(x[0], {2, -1, 1, x[0].size(2)}) * x[1], -1) + x[2]; },
          SuitFloat8(inputs, outputs)};
}

// With a `rank`, both layers have adapters.
OpCase FeedForwardCase(const char* name, Activation activation, int64_t rows, int64_t width, int64_t inner,
                       int64_t rank = 0) {
  const int64_t hidden = activation == Activation::kSwiGlu ? 2 * inner : inner;
  std::vector<Shape> shapes = {{rows, width}, {hidden, width}, {hidden}, {width, inner}, {width}};
  if (rank > 0) {
    shapes.insert(shapes.end(),
                  {{2 * rank, width}, {hidden / 4 * 3, rank}, {2 * rank, inner}, {width / 4 * 3, rank}});
  }
  const auto fused = [=](In x) {
    const auto layer = [&](int i) {
      return LinearWeights{x[i], x[i + 1], rank > 0 ? TwoAdapters(x[i + 4], x[i + 5]) : LowRankUpdate()};
    };
    return FeedForward(x[0] / 8, layer(1), activation, layer(3)) / 32;
  };
  const auto composed = [=](In x) {
    const auto layer = [&](const Tensor& in, int i) {
      return Linear(in, rank > 0 ? WithTwoAdapters(x[i], x[i + 4], x[i + 5]) : x[i], x[i + 1]);
    };
    return layer(Activate(layer(x[0] / 8, 1), activation), 3) / 32;
  };
  return {fmt::format("feed_forward_{}_{}x{}x{}_rank{}", name, rows, width, inner, rank), shapes, fused,
          composed, SuitFloat8(width, inner)};
}

OpCase EmbeddingCase(int64_t count, int64_t rows, int64_t width) {
  const auto ids = [=](In x) { return RandomIds({count}, rows, 1, x[0].device()); };
  return {fmt::format("embedding_{}x{}x{}", count, rows, width),
          {{rows, width}},
          [=](In x) { return Embedding(ids(x), x[0]); },
          [=](In x) { return Matmul(OneHot(ids(x), rows, x[0]), x[0]); }};
}

// With a residual, both results count; without, it is the plain norm.
OpCase NormCase(NormKind kind, int64_t rows, int64_t width, bool residual) {
  const bool layer = kind == NormKind::kLayer;
  return {fmt::format("{}{}_norm_{}x{}", residual ? "add_" : "", layer ? "layer" : "rms", rows, width),
          {{rows, width}, {rows, width}, {width}, {width}},
          [=](In x) {
            if (!residual) return layer ? LayerNorm(x[0], x[2], x[3]) : RmsNorm(x[0], x[2]);
            const Normed normed = AddNorm(x[0], x[1], x[2], layer ? x[3] : Tensor(), {kind});
            return Cat({normed.sum, normed.out}, 0);
          },
          [=](In x) {
            const Tensor sum = residual ? x[0] + x[1] : x[0];
            const Tensor centered = layer ? sum - Mean(sum, 1, true) : sum;
            Tensor out = centered / Sqrt(Mean(centered * centered, 1, true) + 1e-5) * x[2];
            if (layer) out = out + x[3];
            return residual ? Cat({sum, out}, 0) : out;
          }};
}

// With `example` > 0, each row is packed with examples of random lengths around that many tokens.
OpCase AttentionCase(int64_t length, int64_t heads, int64_t kv_heads, int64_t size, int64_t example = 0) {
  constexpr int64_t kBatch = 2;
  std::vector<int64_t> positions(kBatch * length);
  for (int64_t i = 0; i < kBatch * length; ++i) {
    const bool starts = i % length == 0 || (example > 0 && RandomKey(7).Bits(i) % example == 0);
    positions[i] = starts ? 0 : positions[i - 1] + 1;
  }
  return {
      fmt::format("attention_{}x{}of{}x{}{}", length, heads, kv_heads, size, example > 0 ? "_packed" : ""),
      {{kBatch, length, heads + 2 * kv_heads, size}},
      [=](In x) {
        return CausalAttention(
            x[0], kv_heads,
            example > 0 ? Tensor::FromVector(positions, {kBatch, length}, x[0].device()) : Tensor());
      },
      [=](In x) {
        const Tensors qkv = Split(Transpose(x[0], 1, 2), {heads, kv_heads, kv_heads}, 1);
        const auto grouped = [&](const Tensor& t) {
          return Reshape(t, {kBatch, kv_heads, -1, length, size});
        };
        const Tensor mask = Indicator(kBatch * length, length, x[0], [&](int64_t row, int64_t key) {
          return key <= row % length && key >= row % length - positions[row];
        });
        const Tensor weights = Exp(Matmul(grouped(qkv[0]), Transpose(grouped(qkv[1]))) / std::sqrt(size)) *
                               Reshape(mask, {kBatch, 1, 1, length, length});
        const Tensor out = Matmul(weights / Sum(weights, -1, true), grouped(qkv[2]));
        return Transpose(Reshape(out, {kBatch, heads, length, size}), 1, 2);
      }};
}

OpCase RopeCase(int64_t half) {
  const auto angles = [=](In x) {
    const Tensor angle = Normal({5, 1, half}, RandomKey(3), 2, Widen(x[0].dtype()), x[0].device());
    return RopeAngles{Cos(angle), Sin(angle)};
  };
  return {fmt::format("rope_{}", 2 * half),
          {{2, 5, 4, 2 * half}},
          [=](In x) { return Rope(x[0], 1, angles(x)); },
          [=](In x) {
            const auto [cos, sin] = angles(x);
            const Tensors heads = Split(x[0], {3, 1}, 2);
            const Tensors pair = Split(heads[0], {half, half}, 3);
            return Cat({Cat({pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin}, 3), heads[1]}, 2);
          }};
}

// Every fifth target is left out, and the columns past `classes` are padding.
void AddLossCases(std::vector<OpCase>& table, int64_t rows, int64_t classes, int64_t columns,
                  int64_t chunk = 8) {
  const auto targets = [=](In x) {
    std::vector<int64_t> ids = RandomIds({rows}, classes, 2).ToVector<int64_t>();
    for (int64_t i = 1; i < rows; i += 5) ids[i] = -100;
    return Tensor::FromVector(ids, {rows}, x[0].device());
  };
  const auto composed = [=](const Tensor& padded, In x) {
    const Tensor logits = Narrow(padded, 1, 0, classes);
    const Tensor chosen = OneHot(targets(x), classes, logits);
    return Sum(chosen * (Log(Sum(Exp(logits), 1, true)) - logits)) / Sum(chosen);
  };
  const std::string sizes = fmt::format("{}x{}of{}", rows, classes, columns);
  table.push_back({"cross_entropy_" + sizes,
                   {{rows, columns}},
                   [=](In x) { return CrossEntropy(x[0], targets(x), {.classes = classes}); },
                   [=](In x) { return composed(x[0], x); }});
  table.push_back(
      {"linear_cross_entropy_" + sizes,
       {{rows, 16}, {columns, 16}},
       [=](In x) { return LinearCrossEntropy(x[0] / 4, x[1], targets(x), {.classes = classes}, chunk); },
       [=](In x) { return composed(Matmul(x[0] / 4, Transpose(x[1])), x); },
       SuitFloat8(16, columns)});
}

}  // namespace

const std::vector<OpCase>& OpTable() {
  static const std::vector<OpCase> all = [] {
    // Sizes fall on both sides of the kernels' tile and vector widths.
    std::vector<OpCase> table = {LinearCase(1, 1, 1),
                                 LinearCase(7, 13, 5),
                                 LinearCase(64, 96, 160),
                                 LinearCase(21, 272, 48),
                                 LoraCase(1, 3, 1, 1),
                                 LoraCase(7, 13, 5, 3),
                                 LoraCase(64, 96, 40, 16),
                                 LoraCase(9, 48, 4, 3),
                                 EmbeddingCase(9, 4, 5),
                                 EmbeddingCase(1500, 37, 520),
                                 AttentionCase(1, 1, 1, 4),
                                 AttentionCase(9, 3, 3, 5),
                                 AttentionCase(67, 4, 2, 24),
                                 AttentionCase(256, 2, 2, 64),
                                 AttentionCase(333, 6, 2, 64),
                                 AttentionCase(130, 2, 1, 77),
                                 AttentionCase(200, 2, 1, 128),
                                 AttentionCase(23, 2, 1, 6, 5),
                                 AttentionCase(449, 2, 1, 64, 90),
                                 AttentionCase(300, 2, 2, 128, 20),
                                 RopeCase(3),
                                 RopeCase(32)};
    AddSimpleOps(table);
    // The large ones take Hopper's fused product, with more tiles than it has multiprocessors.
    table.insert(table.end(), {FeedForwardCase("gelu", Activation::kGelu, 5, 7, 9),
                               FeedForwardCase("relu", Activation::kRelu, 5, 7, 9),
                               FeedForwardCase("swiglu", Activation::kSwiGlu, 5, 7, 9),
                               FeedForwardCase("gelu", Activation::kGelu, 37, 32, 16),
                               FeedForwardCase("swiglu", Activation::kSwiGlu, 37, 32, 48, 5),
                               FeedForwardCase("gelu_tanh", Activation::kGeluTanh, 2411, 144, 1584),
                               FeedForwardCase("swiglu", Activation::kSwiGlu, 2411, 48, 1584, 8),
                               LoraCase(1203, 32, 220, 40), LoraCase(1203, 880, 8, 8)});
    for (NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
      table.insert(table.end(), {NormCase(kind, 3, 7, false), NormCase(kind, 2500, 44, true),
                                 NormCase(kind, 33, 768, true), NormCase(kind, 3, 9001, true)});
    }
    AddLossCases(table, 7, 5, 5);
    AddLossCases(table, 19, 1001, 1003);
    AddLossCases(table, 11, 20011, 20096);
    AddLossCases(table, 333, 7001, 7168, 300);
    return table;
  }();
  return all;
}

}  // namespace infini_train
