#include "infini_train/kernels/cpu/matvec.h"

#include <cstring>
#include <vector>

#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/decode.h"
#include "infini_train/kernels/raw.h"

// Weights are read as vectors of 32-bit words, and each of a word's values becomes a float by shifts alone.
// That takes a vector's values out of order, so x is put in the same order first.
namespace infini_train::kernels::cpu {
namespace {

constexpr int kWords = 8;
using FloatVector = float __attribute__((vector_size(4 * kWords)));
using WordVector = int32_t __attribute__((vector_size(4 * kWords)));

// Weight rows that are read side by side, to keep the memory and the multipliers busy.
constexpr int kStreams = 4;
// Beyond this many rows of x, a matrix product is faster.
constexpr int kMostMatvecRows = 16;

template <typename W>
constexpr int kPerWord = 4 / sizeof(W);

template <typename Vector>
Vector LoadVector(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

// Value `part` of each word.
template <typename W>
FloatVector PartOf(WordVector words, int part) {
  if constexpr (std::is_same_v<W, float>) {
    return BitCast<FloatVector>(words);
  } else if constexpr (std::is_same_v<W, BFloat16>) {
    return BitCast<FloatVector>(part == 0 ? words << 16 : words & -0x10000);
  } else {
    return __builtin_convertvector((words << (24 - 8 * part)) >> 24, FloatVector);
  }
}

// As floats in PartOf's order. The end of a row that fills no vector stays as it is.
template <typename W>
std::vector<float> InWordOrder(const Tensor& x) {
  constexpr int kBlock = kWords * kPerWord<W>;
  const int64_t width = x.size(1);
  std::vector<float> ordered(x.numel()), buffer(width);
  for (int64_t start = 0; start < x.numel(); start += width) {
    const float* row = Load(Operand::Input(x) + start, width, buffer.data());
    std::copy_n(row, width, &ordered[start]);
    for (int64_t block = 0; block + kBlock <= width; block += kBlock) {
      for (int i = 0; i < kBlock; ++i)
        ordered[start + block + i] = row[block + i % kWords * kPerWord<W> + i / kWords];
    }
  }
  return ordered;
}

// Writes the product of row r of x with weights[s] to out[s][r * out_stride].
template <typename W, int kRows>
void DotStreams(const std::array<float*, kStreams>& out, int64_t out_stride,
                const std::array<const W*, kStreams>& weights, const float* x, int64_t width) {
  constexpr int kBlock = kWords * kPerWord<W>;
  constexpr int kAhead = 1024 / sizeof(W);
  FloatVector sums[kStreams][kRows] = {};
  int64_t i = 0;
  for (; i + kBlock <= width; i += kBlock) {
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s) {
      __builtin_prefetch(weights[s] + i + kAhead);
      const auto words = LoadVector<WordVector>(weights[s] + i);
#pragma GCC unroll 4
      for (int part = 0; part < kPerWord<W>; ++part) {
        for (int r = 0; r < kRows; ++r)
          sums[s][r] += PartOf<W>(words, part) * LoadVector<FloatVector>(x + r * width + i + part * kWords);
      }
    }
  }
#pragma GCC unroll 4
  for (int s = 0; s < kStreams; ++s) {
#pragma GCC unroll 2
    for (int r = 0; r < kRows; ++r) {
      const FloatVector v = sums[s][r];
      float sum = ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
      for (int64_t rest = i; rest < width; ++rest)
        sum += static_cast<float>(weights[s][rest]) * x[r * width + rest];
      out[s][r * out_stride] = sum;
    }
  }
}

// x weightᵀ. The weight is read as W, through a buffer if it is of another type.
template <typename W>
std::vector<float> ProductsWith(const Tensor& x, const Tensor& weight) {
  const int64_t rows = x.size(0), width = x.size(1), outputs = weight.size(0);
  const std::vector<float> ordered = InWordOrder<W>(x);
  const Operand matrix = Operand::Input(weight);
  std::vector<float> products(rows * outputs);
  ParallelFor(outputs, RoundUp(ChunkOf(width) * kPerWord<W>, kStreams), [&](int64_t begin, int64_t end) {
    const auto* chunk = static_cast<const W*>((matrix + begin * width).data);
    std::vector<float> buffer(matrix.dtype == DTypeOf<W>() ? 0 : (end - begin) * width);
    if constexpr (std::is_same_v<W, float>)
      chunk = Load(matrix + begin * width, (end - begin) * width, buffer.data());
    // Each stream has a run of rows to itself, so that it reads on without a jump.
    const int64_t run = CeilDiv(end - begin, kStreams);
    for (int64_t i = 0; i < run; ++i) {
      for (int64_t row = 0; row < rows; row += 2) {
        std::array<const W*, kStreams> weights;
        std::array<float*, kStreams> out;
        for (int s = 0; s < kStreams; ++s) {
          const int64_t index = std::min(s * run + i, end - begin - 1);
          weights[s] = chunk + index * width;
          out[s] = &products[row * outputs + begin + index];
        }
        (row + 1 < rows ? DotStreams<W, 2> : DotStreams<W, 1>)(out, outputs, weights, &ordered[row * width],
                                                               width);
      }
    }
  });
  return products;
}

std::vector<float> Products(const Tensor& x, const Tensor& weight) {
  if (weight.dtype() == DType::kInt8) return ProductsWith<int8_t>(x, weight);
  return weight.dtype() == DType::kBFloat16 ? ProductsWith<BFloat16>(x, weight)
                                            : ProductsWith<float>(x, weight);
}

void Matvec(const MatvecArgs& args) {
  if (args.x.size(0) > kMostMatvecRows) return MatvecInSteps(args);
  std::vector<float> products = Products(AfterNorm(args).x, args.weight);

  const int64_t columns = args.weight.size(0), outputs = args.out.size(1);
  const auto* scales = static_cast<const float*>(Operand::Input(args.scales).data);
  const auto* bias = static_cast<const float*>(Operand::Input(args.bias).data);
  for (int64_t row = 0; row < args.out.size(0); ++row) {
    float* values = &products[row * columns];
    const float* partners = values + columns - outputs;
    for (int64_t i = 0; scales != nullptr && i < columns; ++i) values[i] *= scales[i];
    for (int64_t i = 0; bias != nullptr && i < columns; ++i) values[i] += bias[i];
    // With a constant for the epilogue, the loop vectorises.
    const auto apply = [&](Epilogue epilogue) __attribute__((always_inline)) {
      for (int64_t i = 0; i < outputs; ++i) values[i] = Apply(epilogue, values[i], partners[i]);
    };
    if (args.epilogue == Epilogue::kSwiGlu) {
      apply(Epilogue::kSwiGlu);
    } else if (args.epilogue == Epilogue::kGeluTanh) {
      apply(Epilogue::kGeluTanh);
    } else if (args.epilogue != Epilogue::kNone) {
      apply(args.epilogue);
    }
    Store(Operand::Output(args.out) + row * outputs, outputs, values);
  }
}

}  // namespace

bool TryAsMatvec(const MatmulArgs& args) {
  constexpr int64_t kSmallestWeight = 1 << 12;
  const Tensor weight = raw::Transpose(raw::Select(args.b, 0, 0));
  if (args.a.size(0) > 1 || args.a.size(1) > kMostMatmulRowsAsMatvec ||
      Widen(weight.dtype()) != DType::kFloat32 || weight.numel() < kSmallestWeight ||
      !weight.is_contiguous()) {
    return false;
  }
  const Tensor sums = Tensor::FromVector(Products(raw::Contiguous(raw::Select(args.a, 0, 0)), weight),
                                         args.out.tensor.shape());
  if (args.bias.defined()) raw::Write({sums, true}, args.bias);
  raw::Write(args.out, sums);
  return true;
}

void RegisterMatvec() { matvec.Register(DeviceType::kCpu, Matvec); }

}  // namespace infini_train::kernels::cpu
